//! Intervals and tests.

use std::collections::BTreeMap;

/// For 95%.
const Z: f64 = 1.959_964;

/// Wilson's interval for a share.
pub(crate) fn wilson(successes: usize, trials: usize) -> (f64, f64) {
    if trials == 0 {
        return (0.0, 1.0);
    }
    let (n, share) = (trials as f64, successes as f64 / trials as f64);
    let centre = share + Z * Z / (2.0 * n);
    let reach = Z * (share * (1.0 - share) / n + Z * Z / (4.0 * n * n)).sqrt();
    let bound = |edge: f64| (edge / (1.0 + Z * Z / n)).clamp(0.0, 1.0);
    (bound(centre - reach), bound(centre + reach))
}

/// The exact two-sided chance of a sum so far from zero, if each difference were as likely to have the
/// other sign.
pub(crate) fn sign_flip(differences: impl Iterator<Item = i64>) -> f64 {
    let (mut chances, mut observed) = (BTreeMap::from([(0, 1.0)]), 0);
    for difference in differences {
        observed += difference;
        let mut next = BTreeMap::new();
        for (sum, chance) in chances {
            *next.entry(sum + difference).or_insert(0.0) += chance / 2.0;
            *next.entry(sum - difference).or_insert(0.0) += chance / 2.0;
        }
        chances = next;
    }
    chances.iter().filter(|(sum, _)| sum.abs() >= observed.abs()).map(|(_, chance)| chance).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_has_its_textbook_values() {
        let shown = |(low, high)| format!("{low:.4} {high:.4}");
        assert_eq!(
            [wilson(81, 263), wilson(0, 20), wilson(29, 29)].map(shown),
            ["0.2553 0.3662", "0.0000 0.1611", "0.8830 1.0000"]
        );
    }

    #[test]
    fn more_runs_of_one_scenario_prove_no_more_than_one() {
        let chance = |differences: &[i64]| sign_flip(differences.iter().copied());
        assert_eq!(
            [chance(&[500, 0, 0]), chance(&[]), chance(&[1; 6]), chance(&[3, 2, -1])],
            [1.0, 1.0, 2.0 / 64.0, 0.5]
        );
    }
}
