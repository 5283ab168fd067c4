//! ACL entries and extended attributes, as text.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;

use crate::wire::acl_entry::{Class, Scope};
use crate::wire::xattr::Namespace;
use crate::wire::{AclEntry, FileStatus, Xattr};
use crate::{Kind, Result};

const LETTERS: [(u32, char); 3] = [(4, 'r'), (2, 'w'), (1, 'x')];

impl FileStatus {
    /// In its flags.
    pub const HAS_ACL: u32 = 1;

    /// Whether it has entries beside those of its mode.
    pub fn has_acl(&self) -> bool {
        self.flags() & Self::HAS_ACL != 0
    }
}

impl AclEntry {
    /// Parses a list like `user:ann:rw-,default:group::r-x`. Entries to remove have no permissions.
    pub fn parse_list(text: &str, with_permissions: bool) -> Result<Vec<Self>> {
        let parse = |entry: &str| {
            Self::parse(entry, with_permissions).ok_or_else(|| {
                let example = if with_permissions { "user:ann:rw-" } else { "user:ann" };
                Kind::BadParameter.because(format!("{entry:?} is not an ACL entry like {example}"))
            })
        };
        text.split(',').map(str::trim).filter(|entry| !entry.is_empty()).map(parse).collect()
    }

    /// Three permission bits, such as `r-x`.
    pub fn letters(access: u32) -> String {
        String::from_iter(LETTERS.map(|(bit, letter)| if access & bit == 0 { '-' } else { letter }))
    }

    fn parse(text: &str, with_permissions: bool) -> Option<Self> {
        let mut fields = text.split(':').peekable();
        let is_default = fields.next_if(|field| field.eq_ignore_ascii_case("default")).is_some();
        let class: Class = fields.next()?.parse().ok()?;
        let name = fields.next().filter(|name| !name.is_empty()).map(Into::into);
        let letters = fields.next().filter(|letters| !letters.is_empty());
        let bit = |letter: char| match letter.to_ascii_lowercase() {
            '-' => Some(0),
            letter => LETTERS.iter().find(|(_, known)| *known == letter).map(|(bit, _)| *bit),
        };
        let access =
            letters.unwrap_or_default().chars().try_fold(0, |all, it| Some(all | bit(it)?))?;
        let scope = if is_default { Scope::Default } else { Scope::Access };
        (letters.is_some() == with_permissions && fields.next().is_none()).then(|| Self {
            class: class.into(),
            scope: scope.into(),
            access,
            name,
        })
    }
}

/// As `getfacl` prints it.
impl fmt::Display for AclEntry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let scope = if self.scope() == Scope::Default { "default:" } else { "" };
        write!(f, "{scope}{}:{}:{}", self.class(), self.name(), Self::letters(self.access))
    }
}

impl Xattr {
    /// With no value, from a name such as `user.origin`.
    pub fn named(text: &str) -> Result<Self> {
        let parse = || {
            let (prefix, name) = text.split_once('.').filter(|(_, name)| !name.is_empty())?;
            let namespace: Namespace = prefix.parse().ok()?;
            Some(Self { namespace: namespace.into(), name: name.into(), value: None })
        };
        parse().ok_or_else(|| {
            Kind::BadArgument.because(format!("{text:?} is not a name like user.origin"))
        })
    }

    /// Its value in one of Hadoop's encodings: `TEXT`, `HEX` or `BASE64`. With none, as text if it is that.
    pub fn encoded_value(&self, encoding: Option<&str>) -> String {
        let value = self.value();
        match (encoding, str::from_utf8(value)) {
            (Some("HEX"), _) => format!("0x{}", hex::encode(value)),
            (Some("BASE64"), _) | (None, Err(_)) => format!("0s{}", BASE64.encode(value)),
            _ => format!("\"{}\"", String::from_utf8_lossy(value)),
        }
    }

    /// The reverse. Text needs no quotes.
    pub fn decode_value(text: &str) -> Result<Vec<u8>> {
        let unquoted = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let bytes = match text.split_at_checked(2) {
            Some(("0x" | "0X", digits)) => hex::decode(digits).ok(),
            Some(("0s" | "0S", letters)) => BASE64.decode(letters).ok(),
            _ => Some(unquoted.unwrap_or(text).into()),
        };
        bytes.ok_or_else(|| {
            Kind::BadParameter.because(format!("{text} is not what its prefix says"))
        })
    }

    /// With its namespace.
    pub fn full_name(&self) -> String {
        format!("{}.{}", self.namespace(), self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_read_as_people_type_them_and_print_as_getfacl_does() {
        let entries = AclEntry::parse_list(" User:ann:RW, default:group::r-x,", true).unwrap();
        let printed: Vec<_> = entries.iter().map(AclEntry::to_string).collect();
        assert_eq!(printed, ["user:ann:rw-", "default:group::r-x"]);
        assert!(AclEntry::parse_list("user:ann,mask::", false).is_ok());
        for bad in ["user:ann", "user:ann:7", "owner::rwx", "user:ann:rw-:x"] {
            assert!(AclEntry::parse_list(bad, true).is_err(), "{bad}");
        }
    }
}
