//! Compares two contenders on a machine whose speed changes while they run.

use super::figures::{median, spread};

pub struct Ratio {
    pub value: f64,
    /// The standard error, as a share of the value.
    pub error: f64,
}

impl Ratio {
    /// The median of the ratios between neighbouring turns. Those mostly see the machine at one
    /// speed, so its changes cancel out.
    pub fn of_turns(
        ours: impl IntoIterator<Item = f64>,
        others: impl IntoIterator<Item = f64>,
    ) -> Self {
        let pairs = std::iter::zip(ours, others);
        let ratios: Vec<_> = pairs.map(|(ours, other)| ours / other).collect();
        // For a normal distribution the spread is 0.6745 standard deviations, and the median's
        // error is 1.253 times the mean's.
        let deviation = spread(ratios.iter().copied()) / 0.6745;
        Self {
            error: 1.253 * deviation / (ratios.len() as f64).sqrt(),
            value: median(ratios),
        }
    }
}

#[test]
fn a_change_of_speed_between_two_turns_does_not_move_the_ratio() {
    let ours = [150.0, 150.0, 150.0, 75.0, 75.0];
    let other = [100.0, 100.0, 50.0, 50.0, 50.0];
    let ratio = Ratio::of_turns(ours, other);
    assert!((ratio.value - 1.5).abs() < f64::EPSILON);
    assert!(ratio.error < f64::EPSILON);
}
