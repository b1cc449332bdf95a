//! Fingerprints. They are stored, so the algorithm is fixed: BLAKE3, cut to 128 bits.

use std::fmt;
use std::io::Read;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "hex")] [u8; 16]);

impl Digest {
    /// Parts are length-prefixed, so moving a boundary between two changes the result.
    pub fn of<Part: AsRef<[u8]>>(parts: impl IntoIterator<Item = Part>) -> Self {
        let mut bytes = Vec::new();
        for part in parts {
            bytes.extend((part.as_ref().len() as u64).to_le_bytes());
            bytes.extend(part.as_ref());
        }
        blake3::hash(&bytes).into()
    }

    pub fn of_reader(reader: impl Read) -> std::io::Result<Self> {
        Ok(blake3::Hasher::new().update_reader(reader)?.finalize().into())
    }

    pub fn of_json(value: &impl Serialize) -> Self {
        Self::of([serde_json::to_vec(value).expect("fingerprinted values have string keys")])
    }

    #[must_use]
    pub fn and(self, part: impl AsRef<[u8]>) -> Self {
        Self::of([self.as_ref(), part.as_ref()])
    }
}

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Self {
        Self(std::array::from_fn(|index| hash.as_bytes()[index]))
    }
}

impl AsRef<[u8]> for Digest {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
