//! Runs the cases of one test at the same time, because they mostly wait.

use std::fmt::Debug;
use std::thread;

/// Runs every case to its end, and then panics with those that failed. A thread is named after its
/// case, so a panic message shows the case.
#[track_caller]
pub(crate) fn each<T: Debug + Send>(cases: impl IntoIterator<Item = T>, test: impl Fn(T) + Sync) {
    let mut failed = Vec::new();
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for case in cases {
            let name = format!("{case:?}");
            let builder = thread::Builder::new().name(name.clone());
            threads.push((name, builder.spawn_scoped(scope, || test(case)).unwrap()));
        }
        for (name, thread) in threads {
            if thread.join().is_err() {
                failed.push(name);
            }
        }
    });
    assert!(failed.is_empty(), "these cases failed: {failed:#?}");
}
