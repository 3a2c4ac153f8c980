{# The steps of a scatter. Each is a kernel of its own, so that it sees all of the step before. #}
{% set body %}
{{ locate }}
{% if step == "clear" %}
{{ claims }}[step] = 0u;
{% elif step == "claim" %}
{# Of all updates to one place, the last has the highest number. #}
{{ read_index }}
let place = {{ place }};
atomicMax(&{{ claims }}[{{ claim }}], {{ position }} + 1u);
{% elif step == "copy" %}
{{ read_original }}
var result = original;
{% if claims is defined %}
let number = {{ claims }}[{{ claim }}];
if number > 0u {
    {{ read_update }}
    result = update;
}
{% endif %}
{{ write }}
{% else %}
{# A thread applies some of one line's updates in order. #}
for (var i = {{ first }}; i < {{ end }}; i++) {
    {{ read_index }}
    {{ read_update }}
    let place = {{ place }};
    {{ apply }}
}
{% endif %}
{% endset %}
{% include "map" %}
