// A convolution of one patch of pixels for a range of output channels; see tiling.rs.
//
// `staged` holds a slice of the input patch, [row][column][item]. Columns are sorted by their
// remainder under the stride, so that the pixels that one tap reads are neighbours.
// A turn's weights are [depth team][output][item], in `weights` and, if staged, `staged_weights`.
{% from "product_matrices" if core.matrices else "product_registers" import declare_sums, multiply, put_sums %}
{% set quads_in_item = core.item_channels // 4 %}
alias Quad = vec4<{{ "f16" if core.matrices else "f32" }}>;
alias Item = array<Quad, {{ quads_in_item }}>;
{% if core.matrices %}
var<workgroup> staged: array<Quad, {{ 2 * patch_items }}>;
var<workgroup> drained: array<vec4<f32>, {{ drain_items }}>;
{% else %}
var<workgroup> staged: array<Quad, {{ [patch_items, drain_items] | max }}>;
{% endif %}
{% if stages_weights %}
var<workgroup> staged_weights: array<Quad, {{ quads_in_item * weight_rows * weight_pitch }}>;
{% endif %}

fn widen(words: vec2<u32>) -> vec4<f32> {
    return vec4(unpack2x16float(words.x), unpack2x16float(words.y));
}

struct Team {
    row: u32,
    block: u32,
    depth: u32,
}

{% include "product_coordinates" %}

{% include "product_drain" %}

fn column_start(x: u32) -> u32 {
    let run = {{ (across.inputs + across.stride - 1) // across.stride }}u;
    return (x % {{ across.stride }}u * run + x / {{ across.stride }}u) * {{ pixel_pitch }}u;
}

// The (y, x, item) that a thread stages as its `nth`. Spare threads repeat the last pixel.
fn find_item(thread: u32, nth: u32) -> vec3<u32> {
{% if threads % slice_items == 0 %}
    var pixel = nth * {{ threads // slice_items }}u + thread / {{ slice_items }}u;
    let item = thread % {{ slice_items }}u;
{% else %}
    var pixel = (nth * {{ threads }}u + thread) / {{ slice_items }}u;
    let item = (nth * {{ threads }}u + thread) % {{ slice_items }}u;
{% endif %}
    if (nth + 1u) * {{ threads }}u > {{ staged_items }}u {
        pixel = min(pixel, {{ down.inputs * across.inputs - 1 }}u);
    }
    return vec3(pixel / {{ across.inputs }}u, pixel % {{ across.inputs }}u, item);
}

fn read_item(tile: Tile, slice: u32, at: vec3<u32>) -> Item {
    return Item(
{% for half in range(quads_in_item) %}
        fetch(tile, at.x, at.y, slice * {{ slice_items }}u + at.z, {{ half }}u),
{% endfor %}
    );
}

fn stage_item(at: vec3<u32>, item: Item) {
    let index = at.x * {{ row_pitch }}u + column_start(at.y) + at.z;
{% for half in range(quads_in_item) %}
    staged[index * {{ quads_in_item }}u + {{ half }}u] = item[{{ half }}];
{% endfor %}
}

{% set turn_items = weight_rows * weight_row_items %}
{% if stages_weights %}
// The item of a turn's weights that a thread copies as its `nth`. Spare threads repeat the last.
fn find_weights(thread: u32, nth: u32) -> u32 {
    let index = nth * {{ threads }}u + thread;
    return select(index, min(index, {{ turn_items - 1 }}u), (nth + 1u) * {{ threads }}u > {{ turn_items }}u);
}

fn stage_weights(index: u32, words: {{ weight_words }}) {
    let padded = index + index / {{ weight_row_items }}u * {{ weight_pitch - weight_row_items }}u;
{% for half in range(quads_in_item) %}
    staged_weights[padded * {{ quads_in_item }}u + {{ half }}u] = Quad(
{% if weight_bytes == 1 %}
        vec4<f32>((vec4(words[{{ half }}]) >> vec4(0u, 8u, 16u, 24u)) & vec4(255u)) + {{ lowest_weight }}
{% elif weight_bytes == 2 %}
        widen(words.{{ ["xy", "zw"][half] }})
{% else %}
        bitcast<vec4<f32>>(words)
{% endif %}
    );
{% endfor %}
}
{% endif %}

{% set items = range(items_at_once) %}
{% set copies = range((turn_items + threads - 1) // threads if stages_weights else 0) %}
fn run(group: u32, thread: u32{{ ", subgroup: u32" if core.matrices else "" }}) {
    let tile = find_tile(group);
    // If subgroups turn out smaller than their most, the spare ones repeat the work of others.
    let number = {{ "subgroup" if core.matrices else "thread / 16u" }};
    let team = Team(
        number % {{ row_teams }}u,
        number / {{ row_teams }}u % {{ block_teams }}u,
        number / {{ row_teams * block_teams }}u % {{ depth_teams }}u,
    );
    {{ declare_sums() }}

    // Staged weights are read into registers during the turn before.
    var next_weights = (tile.part * {{ channel_tiles }}u + tile.channels) * {{ slices * turns * turn_items }}u;
    let last_weights = next_weights + {{ (slices * turns - 1) * turn_items }}u;
{% for nth in copies %}
    var words{{ nth }} = weights[next_weights + find_weights(thread, {{ nth }}u)];
{% endfor %}
{% if prefetch %}
{% for nth in items %}
    var item{{ nth }} = read_item(tile, 0u, find_item(thread, {{ nth }}u));
{% endfor %}
{% endif %}

    // These loops test at the end, against uniforms. The driver then seldom unrolls them, which
    // costs registers and seconds, and never copies the sums for a path that skips them.
    var slice = 0u;
    loop {
        var batch = 0u;
        loop {
{% for nth in items %}
            let at{{ nth }} = find_item(thread, batch * {{ items_at_once }}u + {{ nth }}u);
{% if not prefetch %}
            let item{{ nth }} = read_item(tile, slice, at{{ nth }});
{% endif %}
{% endfor %}
{% for nth in items %}
            stage_item(at{{ nth }}, item{{ nth }});
{% endfor %}
            continuing { batch++; break if batch == {{ trips.batches }}; }
        }

{% if not stages_weights %}
        workgroupBarrier();
{% endif %}
        for (var turn = 0u; turn < {{ turns }}u; turn++) {
{% for nth in copies %}
            stage_weights(find_weights(thread, {{ nth }}u), words{{ nth }});
{% endfor %}
{% if stages_weights %}
            workgroupBarrier();
{% endif %}
{% if stages_weights and slices * turns > 1 %}
            next_weights = min(next_weights + {{ turn_items }}u, last_weights);
{% for nth in copies %}
            words{{ nth }} = weights[next_weights + find_weights(thread, {{ nth }}u)];
{% endfor %}
{% endif %}
{% if prefetch %}
            // After the barrier, or it would wait for the hook's arithmetic on these reads.
            if turn == {{ turns - 1 }}u {
{% for nth in items %}
                item{{ nth }} = read_item(tile, min(slice + 1u, {{ slices - 1 }}u), find_item(thread, {{ nth }}u));
{% endfor %}
            }
{% endif %}
{% set block_items = core.block // core.item_channels %}
{% for nth in range(pairs_at_once) %}
            {
{% if pairs_at_once % across.taps == 0 %}
                let step = turn * {{ pairs_at_once // across.taps }}u + {{ nth // across.taps }}u;
                let tap = {{ nth % across.taps }}u;
{% else %}
                let step = (turn * {{ pairs_at_once }}u + {{ nth }}u) / {{ across.taps }}u;
                let tap = (turn * {{ pairs_at_once }}u + {{ nth }}u) % {{ across.taps }}u;
{% endif %}
                let weight_start = (team.depth * {{ block_teams }}u + team.block) * {{ blocks * core.block * weight_pitch }}u
                    + {{ nth * weights_down * block_items }}u{{ "" if stages_weights else " + next_weights" }};
                let data_start = team.row * {{ rows * down.stride * row_pitch }}u
                    + column_start(tap * {{ across.dilation }}u) + (team.depth * {{ steps }}u + step) * {{ block_items }}u;
                {{ multiply() }}
            }
{% endfor %}
{% if stages_weights %}
            workgroupBarrier();
        }
{% else %}
            next_weights += {{ turn_items }}u;
        }
        workgroupBarrier();
{% endif %}
        continuing { slice++; break if slice == {{ trips.slices }}; }
    }

    var round = 0u;
    loop {
        switch round {
{% for first_row in range(0, rows, drained_rows) %}
            {{ "default" if loop.last else "case " ~ loop.index0 ~ "u" }} {
{% for row in range(drained_rows) %}
                {{ put_sums(first_row + row, "drain_start(team, " ~ row ~ "u)") }}
{% endfor %}
            }
{% endfor %}
        }
        workgroupBarrier();
        drain(tile, thread, round * {{ drained_rows }}u);
{% if has_statistics or drained_rows < rows %}
        workgroupBarrier();
{% endif %}
        continuing { round++; break if round == {{ trips.drains }}; }
    }
{% if has_statistics %}
    save_statistics(tile, thread);
{% endif %}
}
