//! The line that shows a search's progress on a terminal.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use crate::report::{Covered, count};

/// A search that ends sooner than this shows nothing.
const PERIOD: Duration = Duration::from_millis(200);

/// Erases its line when dropped.
pub(super) struct Progress {
    enabled: bool,
    shown: bool,
    due: Instant,
}

impl Progress {
    pub fn new(wanted: bool) -> Progress {
        let capable =
            || io::stderr().is_terminal() && std::env::var("TERM").as_deref() != Ok("dumb");
        Progress { enabled: wanted && capable(), shown: false, due: Instant::now() + PERIOD }
    }

    /// Redraws the line, if it is time to.
    pub fn update(&mut self, covered: &Covered, seconds: f64, left: Option<f64>) {
        if self.enabled && Instant::now() >= self.due {
            (self.shown, self.due) = (true, Instant::now() + PERIOD);
            // Wrapping is off while the line is drawn, so a narrow terminal cuts it.
            let _ =
                write!(io::stderr(), "\r\x1b[?7l{}\x1b[K\x1b[?7h", line(covered, seconds, left));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}

fn line(covered: &Covered, seconds: f64, left: Option<f64>) -> String {
    let rate = covered.executions as f64 / seconds;
    let mut parts = vec![
        format!("{} ({rate:.0}/s)", count(covered.executions, "execution")),
        count(covered.distinct, "interleaving"),
    ];
    parts.extend(covered.bound.map(|bound| format!("bound {bound} done")));
    parts.extend(left.map(|left| format!("{} s left", left.ceil())));
    parts.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_has_rate_interleavings_bound_and_time_left() {
        let covered =
            Covered { executions: 3000, distinct: 41, bound: Some(2), ..Covered::default() };
        assert_eq!(
            line(&covered, 1.5, Some(8.5)),
            "3,000 executions (2000/s), 41 interleavings, bound 2 done, 9 s left"
        );
    }
}
