// A convolution of one patch of pixels for a range of output channels; see tiling.rs.
//
// `staged` first holds a slice of the input patch, [row][column][item]. Columns are sorted by
// their remainder under the stride, so that the pixels that one tap reads are neighbours.
// With matrices, an item holds the bits of eight f16.
{% from "product_matrices" if core.matrices else "product_registers" import declare_sums, multiply, put_sums %}
var<workgroup> staged: array<vec4<f32>, {{ shared_items }}>;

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

// The (y, x, item) that a thread stages in one turn. Spare threads repeat the last pixel.
fn find_item(thread: u32, turn: u32) -> vec3<u32> {
{% if threads % slice_items == 0 %}
    var pixel = turn * {{ threads // slice_items }}u + thread / {{ slice_items }}u;
    let item = thread % {{ slice_items }}u;
{% else %}
    var pixel = (turn * {{ threads }}u + thread) / {{ slice_items }}u;
    let item = (turn * {{ threads }}u + thread) % {{ slice_items }}u;
{% endif %}
    if (turn + 1u) * {{ threads }}u > {{ staged_items }}u {
        pixel = min(pixel, {{ down.inputs * across.inputs - 1 }}u);
    }
    return vec3(pixel / {{ across.inputs }}u, pixel % {{ across.inputs }}u, item);
}

fn read_item(tile: Tile, slice: u32, at: vec3<u32>) -> vec4<f32> {
    let item = slice * {{ slice_items }}u + at.z;
{% if core.matrices %}
    let low = narrow(fetch(tile, at.x, at.y, item * 2u));
    return bitcast<vec4<f32>>(vec4(low, narrow(fetch(tile, at.x, at.y, item * 2u + 1u))));
{% else %}
    return fetch(tile, at.x, at.y, item);
{% endif %}
}

fn stage_item(at: vec3<u32>, item: vec4<f32>) {
    staged[at.x * {{ row_pitch }}u + column_start(at.y) + at.z] = item;
}

{% set turns = range((staged_items + threads - 1) // threads) %}
{% set block_items = core.block * core.block // (8 if packing.half else 4) %}
fn run(group: u32, thread: u32{{ ", subgroup: u32" if core.matrices else "" }}) {
    let tile = find_tile(group);
    // If subgroups turn out smaller than their most, the spare ones repeat the work of others.
    let number = {{ "subgroup" if core.matrices else "thread / 16u" }};
    let team = Team(
        number % {{ row_teams }}u,
        number / {{ row_teams }}u % {{ block_teams }}u,
        number / {{ row_teams * block_teams }}u % {{ depth_teams }}u,
    );
    let first_block = tile.part * {{ packing.out_blocks }}u + (tile.channels * {{ block_teams }}u + team.block) * {{ blocks }}u;
    {{ declare_sums() }}

{% if prefetch %}
{% for turn in turns %}
    var item{{ turn }} = read_item(tile, 0u, find_item(thread, {{ turn }}u));
{% endfor %}
{% endif %}
    for (var slice = 0u; slice < {{ slices }}u; slice++) {
{% if not prefetch %}
{% for turn in turns %}
        let item{{ turn }} = read_item(tile, slice, find_item(thread, {{ turn }}u));
{% endfor %}
{% endif %}
{% for turn in turns %}
        stage_item(find_item(thread, {{ turn }}u), item{{ turn }});
{% endfor %}
        workgroupBarrier();
{% if prefetch %}
{% for turn in turns %}
        item{{ turn }} = read_item(tile, min(slice + 1u, {{ slices - 1 }}u), find_item(thread, {{ turn }}u));
{% endfor %}
{% endif %}

{% set count = steps * across.taps %}
{% set unrolled = count if count * down.taps * rows * blocks <= (300 if core.matrices else 48) else 1 %}
        for (var first = 0u; first < {{ count }}u; first += {{ unrolled }}u) {
{% for offset in range(unrolled) %}
            {
                let step = team.depth * {{ steps }}u + (first + {{ offset }}u) / {{ across.taps }}u;
                let tap = (first + {{ offset }}u) % {{ across.taps }}u;
                let in_block = first_block * {{ packing.in_blocks }}u + slice * {{ steps * depth_teams }}u + step;
                let weight_start = (in_block * {{ across.taps }}u + tap) * {{ down.taps * block_items }}u;
                let data_start = team.row * {{ rows * down.stride * row_pitch }}u
                    + column_start(tap * {{ across.dilation }}u) + step * {{ core.block // core.item_channels }}u;
                {{ multiply(block_items, packing.in_blocks * packing.taps * block_items) }}
            }
{% endfor %}
        }
        workgroupBarrier();
    }

{% for first_row in range(0, rows, drained_rows) %}
{% for row in range(drained_rows) %}
    {{ put_sums(first_row + row, "drain_start(team, " ~ row ~ "u)") }}
{% endfor %}
    workgroupBarrier();
    drain(tile, thread, {{ first_row }}u);
{% if has_statistics or not loop.last %}
    workgroupBarrier();
{% endif %}
{% endfor %}
{% if has_statistics %}
    save_statistics(tile, thread);
{% endif %}
}
