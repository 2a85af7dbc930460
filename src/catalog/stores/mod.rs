//! From a URL and Paimon's options to a store. Errors never show the value of such an option.

mod address;
#[cfg(feature = "aws-profiles")]
mod aws_identity;
#[cfg(feature = "azure")]
mod azure;
mod credentials;
#[cfg(feature = "gcs")]
mod gcs;
mod http;
mod oss;
mod others;
mod s3;
mod spelling;

pub use address::StoreAddress;
pub use credentials::no_credentials;
pub use spelling::{OSS_ENDPOINT, only_tunes, option, options_among};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloud {
    S3,
    Oss,
    Gcs,
    Azure,
}

impl Cloud {
    pub const ALL: [Self; 4] = [Self::S3, Self::Oss, Self::Gcs, Self::Azure];

    fn of_scheme(scheme: &str) -> Option<Self> {
        match scheme {
            "s3" | "s3a" => Some(Self::S3),
            "oss" => Some(Self::Oss),
            "gs" => Some(Self::Gcs),
            "abfs" | "abfss" | "wasb" | "wasbs" => Some(Self::Azure),
            _ => None,
        }
    }

    pub fn scheme(self) -> &'static str {
        match self {
            Self::S3 => "s3",
            Self::Oss => "oss",
            Self::Gcs => "gs",
            Self::Azure => "abfs",
        }
    }
}
