//! Running a test in a process of its own.

use std::{env, process::Command, thread};

/// Starts the test binary again, to run only the current test, whose body is `test`.
pub fn alone(test: fn()) {
    const IS_ALONE: &str = "BEVY_INFER_TEST_ALONE";
    if env::var_os(IS_ALONE).is_some() {
        return test();
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
    let output = command.env(IS_ALONE, "1").output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    println!("{text}");
    assert!(output.status.success() && text.contains("1 passed"));
}
