//! Which second `top` shows.

use jiff::{SignedDuration, Timestamp};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Position {
    /// The last second, which moves on.
    #[default]
    Live,
    /// What `--at` says. It may be an age, so the first reply replaces it with a fixed time.
    Requested(String),
    /// The second that ends at this time.
    Fixed(Timestamp),
}

impl Position {
    pub fn is_live(&self) -> bool {
        *self == Self::Live
    }

    /// As a request has it.
    pub fn at(&self) -> Option<String> {
        match self {
            Self::Live => None,
            Self::Requested(text) => Some(text.clone()),
            Self::Fixed(time) => Some(time.to_string()),
        }
    }

    /// `shown` is the end of the last reply's period, by the controller's clock.
    pub fn step(&mut self, seconds: i64, shown: Option<Timestamp>) {
        let start = match self {
            Self::Live if seconds > 0 => return,
            Self::Fixed(time) => *time,
            Self::Live | Self::Requested(_) => shown.unwrap_or_else(Timestamp::now),
        };
        let end = start.checked_add(SignedDuration::from_secs(seconds));
        *self = Self::Fixed(end.unwrap_or(start));
    }

    /// Takes note of the end of a reply's period.
    pub fn on_reply(&mut self, end: Timestamp) {
        match self {
            Self::Requested(_) => *self = Self::Fixed(end),
            // The controller has cut a step short at the present.
            Self::Fixed(time) if time.duration_since(end) >= SignedDuration::from_secs(1) => {
                *self = Self::Live;
            }
            Self::Live | Self::Fixed(_) => {}
        }
    }
}

/// The seconds by which a key steps.
pub fn step_of(key: char) -> Option<i64> {
    let steps = [(',', -1), ('.', 1), ('[', -60), (']', 60), ('{', -3600), ('}', 3600)];
    steps.into_iter().find(|(it, _)| *it == key).map(|(_, seconds)| seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn second(unix: i64) -> Timestamp {
        Timestamp::from_second(unix).unwrap()
    }

    #[test]
    fn steps_start_from_the_controllers_clock_and_add_up() {
        let mut position = Position::Live;
        position.step(60, Some(second(9000)));
        assert_eq!(position, Position::Live);
        position.step(-3600, Some(second(9000)));
        position.step(1, Some(second(9000)));
        assert_eq!(position, Position::Fixed(second(5401)));
    }

    #[test]
    fn an_age_does_not_drift_and_a_step_beyond_the_present_is_live() {
        let mut position = Position::Requested("1s ago".into());
        position.on_reply(second(9000));
        assert_eq!(position, Position::Fixed(second(9000)));
        position.step(2, None);
        position.on_reply(second(9001));
        assert_eq!(position, Position::Live);
    }
}
