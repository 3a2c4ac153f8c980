// Sums leave through workgroup memory, laid out [depth team][row][pixel][quad], so that the store
// hook sees whole quads and neighbouring threads write neighbouring channels.
{% set pitch = quads + 1 - quads % 2 %}
{% set pixels = row_teams * drained_rows * core.width %}

// Where a team puts the first pixel of a row of its sums.
fn drain_start(team: Team, row: u32) -> u32 {
    let rows_before = (team.depth * {{ row_teams }}u + team.row) * {{ drained_rows }}u + row;
    return rows_before * {{ core.width * pitch }}u + team.block * {{ blocks * core.block // 4 }}u;
}
const DRAIN_PITCH = {{ pitch }}u;

fn drain_quad(tile: Tile, thread: u32, first_row: u32, turn: u32) {
{% if threads % quads == 0 %}
    let pixel = turn * {{ threads // quads }}u + thread / {{ quads }}u;
    let quad = thread % {{ quads }}u;
{% else %}
    let pixel = (turn * {{ threads }}u + thread) / {{ quads }}u;
    let quad = (turn * {{ threads }}u + thread) % {{ quads }}u;
{% endif %}
{% if (pixels * quads) % threads != 0 %}
    if pixel >= {{ pixels }}u {
        return;
    }
{% endif %}
    var sum = {{ drained }}[pixel * DRAIN_PITCH + quad];
{% for team in range(1, depth_teams) %}
    sum += {{ drained }}[(pixel + {{ team * pixels }}u) * DRAIN_PITCH + quad];
{% endfor %}
    let row = pixel / {{ core.width }}u;
    let y = row / {{ drained_rows }}u * {{ rows }}u + first_row + row % {{ drained_rows }}u;
    emit(tile, y, pixel % {{ core.width }}u, quad, sum);
}

fn drain(tile: Tile, thread: u32, first_row: u32) {
{% for turn in range((pixels * quads + threads - 1) // threads) %}
    drain_quad(tile, thread, first_row, {{ turn }}u);
{% endfor %}
}

{% if has_statistics %}
// Of all that this thread has stored, which is always the same quad of channels.
var<private> moments: Moments;

fn save_statistics(tile: Tile, thread: u32) {
    for (var half = {{ threads // 2 }}u; half >= {{ quads }}u; half /= 2u) {
        if thread >= half && thread < 2u * half {
            {{ drained }}[thread] = moments.mean;
            {{ drained }}[thread + {{ threads }}u] = moments.spread;
            {{ drained }}[thread + {{ 2 * threads }}u].x = moments.count;
        }
        workgroupBarrier();
        if thread < half {
            let other = thread + half;
            let count = {{ drained }}[other + {{ 2 * threads }}u].x;
            moments = merge_moments(moments, Moments({{ drained }}[other], {{ drained }}[other + {{ threads }}u], count));
        }
    }
{% set real_quads = (outputs + 3) // 4 %}
    let quad = tile.channels * {{ quads }}u + thread;
    if thread < {{ quads }}u && quad < {{ out_quads }}u {
        let part = (tile.down * {{ tiles_across }} + tile.across) * {{ out_quads // real_quads }}u + quad / {{ real_quads }}u;
        partials[(tile.image * {{ real_quads }}u + quad % {{ real_quads }}u) * {{ parts }} + part] = moments;
    }
}
{% endif %}
