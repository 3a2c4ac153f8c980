{# Each thread packs four inputs of one output of a product's second operand; see weights.rs. #}
{% set quads = packing.block // 4 %}
{% set body %}
let block = step / {{ quads * packing.block }}u;
let input = block % {{ packing.in_blocks }}u * {{ packing.block }}u + step % {{ quads }}u * 4u;
let out_block = block / {{ packing.in_blocks }}u;
let output = out_block % {{ packing.out_blocks }}u * {{ packing.block }}u + step / {{ quads }}u % {{ packing.block }}u;
let part = out_block / {{ packing.out_blocks }}u;
var weights = vec4(0.0);
if input < {{ inputs }} && output < {{ outputs }} {
    {{ load }}
    weights = {{ quad }};
}
{{ packed }}[step] = {{ "narrow(weights)" if packing.half else "weights" }};
{% endset %}
{% include "map" %}
