//! Shows long work on the terminal. Where errors go to a file or a pipe, it shows nothing.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const REDRAW: Duration = Duration::from_millis(100);

/// A bar of `count` steps, which vanishes when it is dropped.
pub fn bar(count: usize) -> ProgressBar {
    shown(ProgressBar::new(count as u64), "{bar:30} {pos}/{len} {elapsed} {wide_msg}")
}

/// Shows `activity` for as long as `work` takes.
pub fn during<T>(activity: &'static str, work: impl FnOnce() -> T) -> T {
    let _spinner =
        shown(ProgressBar::new_spinner().with_message(activity), "{spinner} {msg} {elapsed}");
    work()
}

fn shown(bar: ProgressBar, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is ours");
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(REDRAW);
    bar
}
