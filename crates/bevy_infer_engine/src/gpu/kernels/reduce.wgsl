// A workgroup reduces one chunk of the terms of {{ across }} results, with {{ along }} threads on each.
// The host declares State, `start`, `element`, `merge` and `finish`.
{% set threads = across * along %}
{% if along > 1 %}
var<workgroup> states: array<State, {{ threads }}>;
{% endif %}

fn run(group: u32, thread: u32) {
    // Neighbouring threads read neighbouring memory.
{% if terms_are_adjacent %}
    let part = thread % {{ along }}u;
    let column = thread / {{ along }}u;
{% else %}
    let part = thread / {{ across }}u;
    let column = thread % {{ across }}u;
{% endif %}
    let chunk = group / {{ blocks }};
    let wanted = group % {{ blocks }} * {{ across }}u + column;
    let result = min(wanted, {{ results }} - 1u);
    let first = chunk * {{ chunk_len }};
    let end = min(first + {{ chunk_len }}, {{ terms }});

    var state = start(result, first);
    var i = first + part;
    // Four loads in flight hide the latency that bounds a small reduction.
    for (; i + {{ 3 * along }}u < end; i += {{ 4 * along }}u) {
{% for k in range(4) %}
        let term{{ k }} = element(result, i + {{ k * along }}u);
{% endfor %}
        state = merge(state, merge(merge(term0, term1), merge(term2, term3)));
    }
    for (; i < end; i += {{ along }}u) {
        state = merge(state, element(result, i));
    }
{% if along > 1 %}
    states[thread] = state;
    for (var half = {{ along // 2 }}u; half > 0u; half /= 2u) {
        workgroupBarrier();
        if part < half {
            state = merge(state, states[thread + half * {{ 1 if terms_are_adjacent else across }}u]);
            states[thread] = state;
        }
    }
{% endif %}
    if part == 0u && wanted == result {
        finish(result, chunk, state);
    }
}
