//! The engine's one error type.

/// Why a model could not be loaded, compiled or run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file or graph breaks the rules of its format.
    #[error("invalid model: {}", printable(.0))]
    Invalid(String),
    /// The model is valid, but needs something that the engine lacks.
    #[error("unsupported: {}", printable(.0))]
    Unsupported(String),
    /// The data given does not suit the model.
    #[error("bad input: {}", printable(.0))]
    Input(String),
    /// The model needs more than the device or the engine allows.
    #[error("over a limit: {}", printable(.0))]
    Limit(String),
    /// The device refused or lost the work.
    #[error("GPU error: {}", printable(.0))]
    Device(String),
    /// A value did not fit in half precision, so the results are not to be trusted.
    #[error("a value passed 65504 in half precision: run this model in full precision")]
    Overflow,
}

impl Error {
    /// Says where the error arose, keeping its kind.
    #[must_use]
    pub fn within(mut self, place: impl std::fmt::Display) -> Self {
        let place = place.to_string();
        if let Self::Invalid(text)
        | Self::Unsupported(text)
        | Self::Input(text)
        | Self::Limit(text)
        | Self::Device(text) = &mut self
            && !place.is_empty()
        {
            *text = format!("{place}: {text}");
        }
        self
    }
}

/// Text that may quote a model's file, with nothing in it that could steer a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', " ")
}

/// A result with the engine's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;
