//! The values that settings take, each read alike from a flag and from the config file.

use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::PossibleValue;
use forgeguard_core::{OnExhausted, TextReplies};
use forgeguard_llm::chat::ReasoningReplay;
use forgeguard_llm::{BACKEND_KINDS, BackendKind};
use forgeguard_sandbox::WebOrigin;
use forgeguard_tools::Approval;
use serde::Deserialize;
use url::Url;

/// Declares a choice of names, and the enum with the same variants that it stands for, if any.
macro_rules! choice {
    ($name:ident { $($variant:ident),+ }) => {
        #[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub(crate) enum $name { $($variant),+ }
    };
    ($name:ident for $target:ident { $($variant:ident),+ }) => {
        choice!($name { $($variant),+ });

        impl From<$name> for $target {
            fn from(name: $name) -> Self {
                match name { $($name::$variant => Self::$variant),+ }
            }
        }
    };
}

choice!(BudgetMode { Backend, Manual, ForgeFull, ForgeFast });
choice!(LogFormat { Text, Json });
choice!(ApprovalName for Approval { Allow, Ask, Deny });
choice!(Capability { Auto, Native, Prompt });
choice!(OnExhaustedName for OnExhausted { Text, Error, Pass });
choice!(ReplayName for ReasoningReplay { None, KeepLast, Full });
choice!(TextRepliesName for TextReplies { Auto, Retry, Accept });

/// A row of the table of backends.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct BackendName(pub(crate) &'static BackendKind);

impl ValueEnum for BackendName {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<BackendName>> =
            LazyLock::new(|| BACKEND_KINDS.iter().map(BackendName).collect());
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(self.0.name.into())
    }
}

impl TryFrom<String> for BackendName {
    type Error = String;

    /// The error is in serde's own form, from which a suggestion is made.
    fn try_from(name: String) -> Result<Self, String> {
        let names: Vec<_> = BACKEND_KINDS.iter().map(|kind| kind.name).collect();
        Self::from_str(&name, false).map_err(|_| {
            format!("unknown variant `{name}`, expected one of `{}`", names.join("`, `"))
        })
    }
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct BackendUrl(pub(crate) Url);

impl FromStr for BackendUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(Self).ok_or("expected a URL such as http://127.0.0.1:8080")
    }
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Origin(pub(crate) WebOrigin);

impl FromStr for Origin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Seconds(pub(crate) Duration);

impl TryFrom<f64> for Seconds {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        // Far more would overflow the clock.
        let range = Duration::from_nanos(1)..=Duration::from_secs(1_000_000_000);
        let duration =
            Duration::try_from_secs_f64(seconds).ok().filter(|time| range.contains(time));
        duration.map(Self).ok_or("expected a number of seconds above 0, and up to 1e9")
    }
}

impl FromStr for Seconds {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().unwrap_or(f64::NAN).try_into()
    }
}

/// A part of a whole.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Share(pub(crate) f64);

impl TryFrom<f64> for Share {
    type Error = &'static str;

    fn try_from(share: f64) -> Result<Self, Self::Error> {
        (share > 0.0 && share <= 1.0)
            .then_some(Self(share))
            .ok_or("expected a share above 0 and up to 1, such as 0.25")
    }
}

impl FromStr for Share {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().unwrap_or(f64::NAN).try_into()
    }
}

/// A web page's origin, as a browser writes it.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct PageOrigin(pub(crate) String);

impl FromStr for PageOrigin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url =
            Url::parse(text).ok().filter(|url| url.has_host() && ["", "/"].contains(&url.path()));
        let origin = url.map(|url| format!("{}://{}", url.scheme(), url.authority()));
        origin
            .filter(|origin| !origin.contains('*'))
            .map(Self)
            .ok_or("expected one origin, such as http://localhost:3000")
    }
}

/// Lets serde read each of these as clap does.
macro_rules! parse_from_string {
    ($($name:ident),+) => {$(
        impl TryFrom<String> for $name {
            type Error = &'static str;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }
    )+};
}

parse_from_string!(BackendUrl, Origin, PageOrigin);
