{# Each thread packs four inputs of one output of a product's second operand; see weights.rs. #}
{% set body %}
{{ locate }}
var weights = vec4(0.0);
if input < {{ inputs }} && output < {{ outputs }} {
    {{ load }}
    weights = {{ quad }};
}
{{ packed }}[step] = {{ "narrow(weights)" if is_half else "weights" }};
{% endset %}
{% include "map" %}
