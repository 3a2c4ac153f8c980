{# Each thread walks one line and keeps its running total. #}
{% set body %}
{{ locate }}
{{ read_first }}
var total = first;
for (var i = 0u; i < {{ extent }}; i++) {
    {{ read_next }}
    total = select({{ combined }}, next, i == 0u);
    {{ store }}
}
{% endset %}
{% include "map" %}
