// The largest magnitude that this thread has packed to f16.
var<private> peak: f32;

fn watch(quad: vec4<f32>) {
    let size = abs(quad);
    peak = max(peak, max(max(size.x, size.y), max(size.z, size.w)));
}

fn narrow(quad: vec4<f32>) -> vec2<u32> {
    watch(quad);
    return vec2(pack2x16float(quad.xy), pack2x16float(quad.zw));
}

fn report_overflow() {
    if peak > 65504.0 {
        overflow_flag[0] = 1u;
    }
}
