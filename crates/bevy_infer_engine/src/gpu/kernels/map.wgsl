// Each thread takes one step of a walk over the result.
fn run(group: u32, thread: u32) {
    let step = group * {{ threads }}u + thread;
    if step < {{ steps }} {
        {{ body }}
    }
}
