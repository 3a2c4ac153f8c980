{# Each thread finds one element's rank by counting those of its line that come before it. #}
{% set body %}
{{ locate }}
let position = {{ position }};
{{ read_own }}
var rank = 0u;
for (var i = 0u; i < {{ extent }}; i++) {
    {{ read_other }}
    rank += u32({{ is_ahead }} || (i < position && !{{ is_behind }}));
}
{{ store }}
{% endset %}
{% include "map" %}
