{# Each thread copies one line, then applies its updates in order: no race, and no atomics. #}
{% set body %}
{{ locate }}
for (var i = 0u; i < {{ extent }}; i++) {
    {{ read_original }}
    {{ copy }}
}
for (var i = 0u; i < {{ updates }}; i++) {
    {{ read_index }}
    {{ read_update }}
    let place = {{ place }};
    {{ apply }}
}
{% endset %}
{% include "map" %}
