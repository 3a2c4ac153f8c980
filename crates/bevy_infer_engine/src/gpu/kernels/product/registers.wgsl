{# The arithmetic of product.wgsl on any device: a thread holds a quad of output channels for each
   of its rows and blocks, in one column of pixels. A team reads the same weights at once. #}

{% macro declare_sums() %}
let column = thread % {{ core.width }}u;
{% for row in range(rows) %}
{% for block in range(blocks) %}
var sum{{ row }}_{{ block }} = vec4(0.0);
{% endfor %}
{% endfor %}
{% endmacro %}

{# Each row of the patch is loaded once and serves every vertical tap. #}
{% macro multiply(tap_items, block_items) %}
{% for y in team_rows %}
let data{{ y }} = staged[data_start + column * {{ pixel_pitch }}u + {{ y * row_pitch }}u];
{% endfor %}
{% for tap in range(down.taps) %}
{% for block in range(blocks) %}
{
{% for item in range(tap_items) %}
    let item{{ item }} = weights[weight_start + {{ tap * tap_items + block * block_items + item }}u];
{% endfor %}
    let by_input = transpose(mat4x4(
{% for output in range(4) %}
{% if packing.half %}
{% set item = "item" ~ output // 2 %}
        vec4(unpack2x16float({{ item }}[{{ output % 2 * 2 }}]), unpack2x16float({{ item }}[{{ output % 2 * 2 + 1 }}])),
{% else %}
        item{{ output }},
{% endif %}
{% endfor %}
    ));
{% for input in range(4) %}
{% for row in range(rows) %}
{% set sum = "sum" ~ row ~ "_" ~ block %}
    {{ sum }} = fma(vec4(data{{ row * down.stride + tap * down.dilation }}[{{ input }}]), by_input[{{ input }}], {{ sum }});
{% endfor %}
{% endfor %}
}
{% endfor %}
{% endfor %}
{% endmacro %}

{% macro put_sums(row, start) %}
{% for block in range(blocks) %}
staged[{{ start }} + column * DRAIN_PITCH + {{ block }}u] = sum{{ row }}_{{ block }};
{% endfor %}
{% endmacro %}
