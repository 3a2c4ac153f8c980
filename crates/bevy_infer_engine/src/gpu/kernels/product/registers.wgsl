{# The arithmetic of product.wgsl on any device: a thread holds a quad of output channels for each
   of its rows and blocks, in one column of pixels. A team reads the same weights at once.
   With Winograd, a pair of rows has four sums, which are combined on their way out. #}

{% macro declare_sums() %}
let column = thread % {{ core.width }}u;
{% for row in range(rows * 2 if winograd else rows) %}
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
{% for tap in range(weights_down) %}
{% for pair in range(rows // 2 if winograd else 0) %}
{% set (first, sign, second) = [(0, "-", 2), (1, "+", 2), (2, "-", 1), (1, "-", 3)][tap] %}
let mixed{{ 4 * pair + tap }} = data{{ 2 * pair + first }} {{ sign }} data{{ 2 * pair + second }};
{% endfor %}
{% for block in range(blocks) %}
{
    let by_input = transpose(mat4x4(
{% for output in range(4) %}
        staged_weights[weight_start + {{ (block * 4 + output) * weight_pitch + tap }}u],
{% endfor %}
    ));
{% for input in range([inputs, 4] | min) %}
{% for row in (range(tap, rows * 2, 4) if winograd else range(rows)) %}
{% set sum = "sum" ~ row ~ "_" ~ block %}
{% set data = "mixed" ~ row if winograd else "data" ~ (row * down.stride + tap * down.dilation) %}
    {{ sum }} = fma(vec4({{ data }}[{{ input }}]), by_input[{{ input }}], {{ sum }});
{% endfor %}
{% endfor %}
}
{% endfor %}
{% endfor %}
{% endmacro %}

{% macro put_sums(row, start) %}
{% for block in range(blocks) %}
staged[{{ start }} + column * DRAIN_PITCH + {{ block }}u] =
{% if winograd %}
{% set (first, sign) = (2 * row, "+") if row is even else (2 * row - 1, "-") %}
    sum{{ first }}_{{ block }} {{ sign }} sum{{ first + 1 }}_{{ block }} {{ sign }} sum{{ first + 2 }}_{{ block }};
{% else %}
    sum{{ row }}_{{ block }};
{% endif %}
{% endfor %}
{% endmacro %}
