//! The kubeconfig parser. It gives the current context's credentials, or the server's URL.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::contents::{Contents, Text};
use super::error::{CredentialError, Defect};
use crate::text::{printable, secret, yaml};

/// A caller that does not need the contexts or the users skips them with [`IgnoredAny`], so that
/// a mistake in those sections does not affect it.
#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Kubeconfig<Contexts = Section<Context>, Users = Section<User>> {
    current_context: Option<String>,
    clusters: Section<Cluster>,
    contexts: Contexts,
    users: Users,
}

type Section<T> = Option<Vec<Named<T>>>;

#[derive(Deserialize)]
struct Named<T> {
    name: Option<String>,
    #[serde(alias = "context", alias = "cluster", alias = "user")]
    value: Option<T>,
}

#[derive(Default, Deserialize)]
struct Context {
    cluster: Option<String>,
    user: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Cluster {
    server: Option<Server>,
    certificate_authority: Option<String>,
    certificate_authority_data: Option<String>,
    tls_server_name: Option<String>,
    insecure_skip_tls_verify: Option<bool>,
}

/// Credentials do not depend on `server`, so it may hold anything, such as a placeholder.
#[derive(Deserialize)]
#[serde(untagged)]
enum Server {
    Url(String),
    Other(IgnoredAny),
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct User {
    client_certificate: Option<String>,
    client_certificate_data: Option<String>,
    client_key: Option<String>,
    client_key_data: Option<String>,
    token: Option<String>,
    #[serde(rename = "tokenFile")]
    token_file: Option<String>,
    exec: Option<IgnoredAny>,
    auth_provider: Option<IgnoredAny>,
}

/// Returns the `server` of the first cluster in a kubeconfig's text, as written. It may not be a
/// valid URL.
///
/// Returns `None` if the text is not a kubeconfig, names no server, or has no `contexts` key. RKE2
/// and k3s write that key after the server, so a file without it may end in the middle of the URL.
pub fn kubeconfig_server(text: &str) -> Option<String> {
    let config: Kubeconfig<IgnoredAny, Option<IgnoredAny>> = yaml::deserialize(text).ok()?;
    let cluster = config.clusters?.into_iter().next()?.value?;
    match cluster.server? {
        Server::Url(url) => Some(url),
        Server::Other(_) => None,
    }
}

/// Reads the credentials of the current context, with the files that it refers to.
pub(super) fn read(path: &Path) -> Result<Contents, CredentialError> {
    let file = Text::read("kubeconfig", path)?;
    parse(path, &file, Text::read_or_await)
}

/// Reads a file that the kubeconfig refers to. The fuzz target passes one that reads nothing.
type ReadFile =
    fn(&'static str, &Path, &mut Option<String>) -> Result<Option<Text>, CredentialError>;

pub(super) fn parse(
    path: &Path,
    file: &Text,
    read_file: ReadFile,
) -> Result<Contents, CredentialError> {
    let config: Option<Kubeconfig> = yaml::deserialize(&file.text)
        .map_err(|error| file.invalid(Defect::NotKubeconfig(error)))?;
    let (cluster, user) =
        current_context(config.unwrap_or_default()).map_err(|defect| file.invalid(defect))?;

    let mut reader = Reader { path, file, read_file, awaited: None };
    let ca = reader.pem(
        "certificate-authority",
        cluster.certificate_authority_data,
        cluster.certificate_authority,
    )?;
    let cert =
        reader.pem("client-certificate", user.client_certificate_data, user.client_certificate)?;
    let key = reader.pem("client-key", user.client_key_data, user.client_key)?;
    let inline_token = non_blank(user.token)
        .map(|text| Text { origin: format!("the token in {}", path.display()), text });
    let token = reader.referenced_file("token", user.token_file)?.or(inline_token);
    let awaited = reader.awaited;

    if cluster.insecure_skip_tls_verify == Some(true) && ca.is_none() && awaited.is_none() {
        return Err(file.invalid(Defect::SkipsVerification));
    }
    let has_plugin = user.exec.is_some() || user.auth_provider.is_some();
    if has_plugin && cert.is_none() && token.is_none() {
        return Err(file.invalid(Defect::NeedsPlugin));
    }
    Ok(Contents { ca, cert, key, token, server_name: non_blank(cluster.tls_server_name), awaited })
}

fn current_context(config: Kubeconfig) -> Result<(Cluster, User), Defect> {
    let context = match (non_blank(config.current_context), config.contexts) {
        (Some(name), contexts) => find("context", contexts, &name)?,
        (None, Some(mut contexts)) if contexts.len() == 1 => {
            contexts.remove(0).value.unwrap_or_default()
        }
        (None, _) => return Err(Defect::NoCurrentContext),
    };
    let cluster = find("cluster", config.clusters, &context.cluster.unwrap_or_default())?;
    let user = match non_blank(context.user) {
        Some(name) => find("user", config.users, &name)?,
        None => User::default(),
    };
    Ok((cluster, user))
}

fn find<T: Default>(kind: &'static str, section: Section<T>, name: &str) -> Result<T, Defect> {
    for entry in section.unwrap_or_default() {
        if entry.name.unwrap_or_default() == name {
            return Ok(entry.value.unwrap_or_default());
        }
    }
    Err(Defect::NoSuchEntry { kind, name: printable(&secret::hidden(name.to_owned())) })
}

fn non_blank(value: Option<String>) -> Option<String> {
    value.filter(|value| !value.trim().is_empty())
}

/// Gets the text of a kubeconfig's values, whether they are inline or in other files.
struct Reader<'a> {
    path: &'a Path,
    file: &'a Text,
    read_file: ReadFile,
    awaited: Option<String>,
}

impl Reader<'_> {
    /// Inline `data` takes precedence over the file at `path`.
    fn pem(
        &mut self,
        key: &'static str,
        data: Option<String>,
        path: Option<String>,
    ) -> Result<Option<Text>, CredentialError> {
        let Some(data) = non_blank(data) else { return self.referenced_file(key, path) };
        let Some(text) = decode_base64(&data) else {
            return Err(self.file.invalid(Defect::NotBase64 { key }));
        };
        Ok(Some(Text { origin: format!("{key}-data in {}", self.path.display()), text }))
    }

    /// A relative `path` starts at the kubeconfig's directory.
    fn referenced_file(
        &mut self,
        key: &'static str,
        path: Option<String>,
    ) -> Result<Option<Text>, CredentialError> {
        let Some(path) = non_blank(path) else { return Ok(None) };
        let directory = self.path.parent().unwrap_or(Path::new(""));
        (self.read_file)(key, &directory.join(path), &mut self.awaited)
    }
}

/// Accepts line breaks and missing padding.
fn decode_base64(data: &str) -> Option<String> {
    let data: String = data.split_whitespace().collect();
    let bytes = STANDARD_NO_PAD.decode(data.trim_end_matches('=')).ok()?;
    String::from_utf8(bytes).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_server_is_given_only_once_the_contexts_have_begun() {
        let clusters = "clusters:\n- cluster:\n    server: https://127.0.0.1:6443\n  name: local\n";
        assert_eq!(kubeconfig_server(clusters), None);
        for rest in ["contexts:\n", "contexts:\n- conte", "contexts: []\nusers: []\n"] {
            let server = kubeconfig_server(&format!("{clusters}{rest}"));
            assert_eq!(server.as_deref(), Some("https://127.0.0.1:6443"), "{rest}");
        }
    }
}
