{# Calls a user's `compute` for each element. Its reads are clamped, whatever it asks for. #}
{% macro size_function(name, extents) %}
fn {{ name }}_size(axis: i32) -> i32 {
    {% for extent in extents %}
    if axis == {{ loop.index0 }} { return {{ extent }}; }
    {% endfor %}
    return 1;
}
{% endmacro %}
{{ size_function("output", extents) }}
{% for input in inputs %}
{{ size_function("input" ~ loop.index0, input.extents) }}
fn input{{ loop.index0 }}({% for _ in input.extents %}at{{ loop.index0 }}: i32, {% endfor %}) -> {{ input.type }} {
    {% for extent in input.extents %}
    let inside{{ loop.index0 }} = u32(clamp(at{{ loop.index0 }}, 0, {{ extent }} - 1));
    {% endfor %}
    {{ input.load }}
    return {{ input.element }};
}
{% endfor %}
{% set body %}
{{ locate }}
let result = compute({% for coordinate in at %}i32({{ coordinate }}), {% endfor %});
{{ store }}
{% endset %}
{% include "map" %}
{{ source }}
