//! Why the guard loop has nothing to deliver.

use crate::{PrepareError, Problem, ValidatorFault};

/// Why a request has ended with no answer. `E` is the error of the [`Model`](crate::Model).
#[derive(Debug, thiserror::Error)]
pub enum GuardError<E> {
    /// The model could not be asked.
    #[error(transparent)]
    Model(E),
    /// The reply could not be judged.
    #[error(transparent)]
    Validator(#[from] ValidatorFault),
    /// The request could not be prepared, and was not sent.
    #[error(transparent)]
    Prepare(#[from] PrepareError),
    /// The retries are spent, and the last reply had these problems.
    #[error("the model gave no valid reply")]
    Exhausted(Vec<Problem>),
}
