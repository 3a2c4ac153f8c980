{# The arithmetic of product.wgsl on cooperative matrices: a subgroup holds a matrix of pixels by
   output channels for each of its rows and blocks. Indices and strides count quads. #}
{% set matrix = "coop_mat" ~ core.block ~ "x" ~ core.block %}

{% macro declare_sums() %}
{% for row in range(rows) %}
{% for block in range(blocks) %}
var sum{{ row }}_{{ block }} = {{ matrix }}<f32, C>();
{% endfor %}
{% endfor %}
{% endmacro %}

{# Each row of the patch is loaded once and serves every vertical tap. #}
{% macro multiply() %}
{% for tap in range(down.taps) %}
{% for block in range(blocks) %}
let weights{{ tap }}_{{ block }} = coopLoad<{{ matrix }}<f16, B>>(
    &{{ "staged_weights" if stages_weights else "weights" }}[(weight_start + {{ tap * core.block // 8 + block * core.block * weight_pitch }}u) * 2u], {{ weight_pitch * 2 }}u);
{% endfor %}
{% endfor %}
{% for y in team_rows %}
let data{{ y }} = coopLoadT<{{ matrix }}<f16, A>>(&staged[(data_start + {{ y * row_pitch }}u) * 2u], {{ pixel_pitch * 2 }}u);
{% for tap in range(down.taps) %}
{% for row in range(rows) if row * down.stride + tap * down.dilation == y %}
{% for block in range(blocks) %}
sum{{ row }}_{{ block }} = coopMultiplyAdd(data{{ y }}, weights{{ tap }}_{{ block }}, sum{{ row }}_{{ block }});
{% endfor %}
{% endfor %}
{% endfor %}
{% endfor %}
{% endmacro %}

{% macro put_sums(row, start) %}
{% for block in range(blocks) %}
coopStoreT(sum{{ row }}_{{ block }}, &{{ drained }}[{{ start }} + {{ block * core.block // 4 }}u], DRAIN_PITCH);
{% endfor %}
{% endmacro %}
