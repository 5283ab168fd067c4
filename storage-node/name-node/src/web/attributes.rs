//! WebHDFS's operations on ACLs and extended attributes.

use axum::response::Response;
use serde_json::{Value, json};
use tenantry_hdfs::Result;
use tenantry_hdfs::wire::{AclEntry, ChangeAcl, ChangeXattr, GetXattrs, OnPath, Xattr, XattrFlag};

use super::webhdfs::Handler;
use crate::namesystem::Namesystem as N;

impl Handler {
    pub(super) async fn query_attributes(&self) -> Result<Value> {
        let (req, path) = (&self.req, self.req.path.clone());
        Ok(match req.operation.as_str() {
            "GETACLSTATUS" => {
                let acl = self.read(N::acl, OnPath { path }).await?.values;
                json!({"AclStatus": {
                    "owner": acl.owner,
                    "group": acl.group,
                    "stickyBit": acl.is_sticky,
                    "entries": Vec::from_iter(acl.entries.iter().map(AclEntry::to_string)),
                    "permission": acl.permission.map(|it| format!("{:o}", it.mode)),
                }})
            }
            "GETXATTRS" => {
                let encoding = req.words("encoding", &["TEXT", "HEX", "BASE64"])?.concat();
                let names = req.texts("xattr.name").into_iter().filter(|name| !name.is_empty());
                let xattrs = names.map(Xattr::named).collect::<Result<_>>()?;
                let found = self.read(N::get_xattrs, GetXattrs { path, xattrs }).await?.xattrs;
                let pair = |xattr: &Xattr| {
                    let value = xattr.value.as_ref().map(|_| xattr.encoded_value(Some(&encoding)));
                    json!({"name": xattr.full_name(), "value": value})
                };
                json!({"XAttrs": Vec::from_iter(found.iter().map(pair))})
            }
            "LISTXATTRS" => {
                let found = self.read(N::list_xattrs, OnPath { path }).await?.xattrs;
                // Hadoop has the list as JSON inside a string.
                json!({"XAttrNames": Value::from_iter(found.iter().map(Xattr::full_name)).to_string()})
            }
            _ => return Err(req.unsupported()),
        })
    }

    pub(super) async fn change_attributes(&self) -> Result<Response> {
        let (req, path) = (&self.req, || self.req.path.clone());
        let acl = |with_permissions| {
            let entries = AclEntry::parse_list(req.required("aclspec")?, with_permissions)?;
            Result::<_>::Ok(ChangeAcl { path: path(), entries })
        };
        let xattr = || Xattr::named(req.required("xattr.name")?);
        match req.operation.as_str() {
            "MODIFYACLENTRIES" => self.done(N::modify_acl, acl(true)?).await,
            "SETACL" => self.done(N::set_acl, acl(true)?).await,
            "REMOVEACLENTRIES" => self.done(N::remove_acl_entries, acl(false)?).await,
            "REMOVEDEFAULTACL" => self.done(N::remove_default_acl, OnPath { path: path() }).await,
            "REMOVEACL" => self.done(N::remove_acl, OnPath { path: path() }).await,
            "SETXATTR" => {
                let flag = |word: &String| match word.as_str() {
                    "CREATE" => XattrFlag::Create as u32,
                    _ => XattrFlag::Replace as u32,
                };
                let words = req.words("flag", &["CREATE", "REPLACE"])?;
                let flags = Some(words.iter().map(flag).fold(0, |all, flag| all | flag));
                let value = req.text("xattr.value").map(Xattr::decode_value).transpose()?;
                let xattr = Some(Xattr { value, ..xattr()? });
                self.done(N::set_xattr, ChangeXattr { path: path(), xattr, flags }).await
            }
            "REMOVEXATTR" => {
                let request = ChangeXattr { path: path(), xattr: Some(xattr()?), flags: None };
                self.done(N::remove_xattr, request).await
            }
            _ => Err(req.unsupported()),
        }
    }
}
