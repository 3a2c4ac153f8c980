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
{% macro multiply() %}
{% for y in team_rows %}
let data{{ y }} = staged[data_start + column * {{ pixel_pitch }}u + {{ y * row_pitch }}u];
{% endfor %}
{% for tap in range(down.taps) %}
{% for block in range(blocks) %}
{
    let by_input = transpose(mat4x4(
{% for output in range(4) %}
        staged_weights[weight_start + {{ (block * 4 + output) * weight_pitch + tap }}u],
{% endfor %}
    ));
{% for input in range([inputs, 4] | min) %}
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
