// Statistics of four channels. Keeping the spread about the mean, not a sum of squares, stays
// accurate when the mean is large and the variance small.
struct Moments {
    mean: vec4<f32>,
    spread: vec4<f32>,
    count: f32,
}

fn merge_moments(a: Moments, b: Moments) -> Moments {
    let count = a.count + b.count;
    let share = b.count / max(count, 1.0);
    let gap = b.mean - a.mean;
    return Moments(a.mean + gap * share, a.spread + b.spread + gap * (gap * (a.count * share)), count);
}
