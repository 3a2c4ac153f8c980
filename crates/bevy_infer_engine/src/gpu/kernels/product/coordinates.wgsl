// From the kernel's blocks of pixels to the real tensors; see problem.rs.
struct Tile {
    image: u32,
    down: u32,
    across: u32,
    part: u32,
    channels: u32,
}

fn find_tile(group: u32) -> Tile {
    {{ find_tile }}
    return Tile({{ tile | join(", ") }});
}

{% set rank = axes | length %}
// The image and the block that pixel (y, x) of a tile stands for, given the patch's strides.
fn find_pixel(tile: Tile, y: u32, x: u32, strides: vec2<u32>) -> array<u32, {{ rank + 1 }}> {
{% if flat %}
    let row = min((tile.down * {{ down.outputs }}u + y) * {{ core.width }}u + x, {{ row_count }} - 1u);
    {{ find_row }}
    return array({{ row | join(", ") }});
{% else %}
    let corner = vec2(tile.down * {{ down.outputs }}u, tile.across * {{ core.width }}u) * strides;
    return array(tile.image, corner.x + y, corner.y + x);
{% endif %}
}

// Quad `half` of an item of input channels at (y, x) of the patch, or zeros in the padding.
fn fetch(tile: Tile, y: u32, x: u32, item: u32, half: u32) -> Quad {
    let pixel = find_pixel(tile, y, x, vec2({{ down.stride }}u, {{ across.stride }}u));
{# Where items do not straddle pixels, counting in items lets both quads share their arithmetic. #}
{% set real_quads = (inputs + 3) // 4 %}
{% set unit = quads_in_item if real_quads % quads_in_item == 0 else 1 %}
{% set is_padded = depth_quads < slices * slice_items * quads_in_item %}
    let depth = {{ "item" if unit == quads_in_item else "item * 2u + half" }};
    var inside = {{ "depth < " ~ depth_quads // unit ~ "u" if is_padded else "true" }};
    let index = {{ "min(depth, " ~ (depth_quads // unit - 1) ~ "u)" if is_padded else "depth" }};
    var phase = {{ "0u" if in_quads == real_quads else "index / " ~ real_quads // unit ~ "u" }};
    var tap = {{ "0u" if in_quads == depth_quads else "index / " ~ in_quads // unit ~ "u" }};
    let channel = ({{ "index" if depth_quads == real_quads else "index % " ~ real_quads // unit ~ "u" }}
        * {{ 4 * unit }}u) | (half * {{ 4 * (unit - 1) }}u);
{% for axis in axes | reverse %}
{% set i = rank - loop.index %}
{% if flat %}
    let block{{ i }} = pixel[{{ i + 1 }}] * {{ axis.stride }}u + tap % {{ axis.taps }}u * {{ axis.dilation }}u;
    tap /= {{ axis.taps }}u;
{% else %}
    let block{{ i }} = pixel[{{ i + 1 }}];
{% endif %}
    // A position before the start wraps around to one past the end.
    let at{{ i }} = block{{ i }} * {{ axis.in_block }}u + phase % {{ axis.in_block }}u + bitcast<u32>(i32({{ axis.origin }}));
    phase /= {{ axis.in_block }}u;
    {% if axis.has_zeros %}
    inside &= at{{ i }} < {{ axis.source }};
{% endif %}
{% endfor %}
    let data = read_input(pixel[0], tile.part, channel,
{% for axis in axes %}
        u32(clamp(i32(at{{ loop.index0 }}), 0, i32({{ axis.source }}) - 1)),
{% endfor %}
    );
    {% if core.matrices and not input_is_half %}
    watch(data);
{% endif %}
    {% if core.matrices %}
    return Quad(widen(select(vec2(0u), vec2(pack2x16float(data.xy), pack2x16float(data.zw)), inside)));
{% else %}
    return select(Quad(), data, inside);
{% endif %}
}

// Hands a quad of sums at (y, x) of the tile to the store hook.
fn emit(tile: Tile, y: u32, x: u32, own_quad: u32, sum: vec4<f32>) {
    let pixel = find_pixel(tile, y, x, vec2(1u));
{% set real_quads = (outputs + 3) // 4 %}
    let quad = tile.channels * {{ quads }}u + own_quad;
    var live = {{ "true" if out_quads % quads == 0 else "quad < " ~ out_quads ~ "u" }};
{% if flat %}
    live &= (tile.down * {{ down.outputs }}u + y) * {{ core.width }}u + x < {{ row_count }};
{% endif %}
    var phase = {{ "0u" if out_quads == real_quads else "quad / " ~ real_quads ~ "u" }};
{% for axis in axes | reverse %}
{% set i = rank - loop.index %}
    let at{{ i }} = pixel[{{ i + 1 }}] * {{ axis.out_block }}u + phase % {{ axis.out_block }}u - {{ axis.shift }}u;
    phase /= {{ axis.out_block }}u;
    live &= at{{ i }} < {{ axis.result }};
{% endfor %}
    {{ "let stored = " if has_statistics else "" }}write_output(pixel[0], tile.part, quad % {{ real_quads }}u * 4u,
{% for axis in axes %}
        min(at{{ loop.index0 }}, {{ axis.result }} - 1u),
{% endfor %}
        sum, live,
    );
{% if has_statistics %}
    if live {
        moments = merge_moments(moments, Moments(stored, vec4(0.0), 1.0));
    }
{% endif %}
}
