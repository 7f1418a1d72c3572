//! The credentials of a kubeconfig's current context. Its server address is not used.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Contents, CredentialError, Text, unreadable};
use crate::text::{printable, secret, yaml};

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Kubeconfig {
    current_context: Option<String>,
    contexts: Option<Vec<Named<Context>>>,
    clusters: Option<Vec<Named<Cluster>>>,
    users: Option<Vec<Named<User>>>,
}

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
    certificate_authority: Option<String>,
    certificate_authority_data: Option<String>,
    tls_server_name: Option<String>,
    insecure_skip_tls_verify: Option<bool>,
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

pub(super) fn read(path: &Path) -> Result<Contents, CredentialError> {
    let file =
        Text::read("kubeconfig", path).map_err(|error| unreadable("kubeconfig", path, &error))?;
    parse(path, &file, Text::read_or_await)
}

/// Reads a file that the kubeconfig names.
type Follow = fn(&str, &Path, &mut Option<String>) -> Result<Option<Text>, CredentialError>;

pub(super) fn parse(path: &Path, file: &Text, follow: Follow) -> Result<Contents, CredentialError> {
    let config: Option<Kubeconfig> = yaml::parse(&file.text)
        .map_err(|cause| file.invalid(&format!("is not a kubeconfig: {cause}; correct it")))?;
    let (cluster, user) =
        current(config.unwrap_or_default()).map_err(|problem| file.invalid(&problem))?;

    let mut reader = Reader { path, file, follow, awaited: None };
    let ca = reader.pem(
        "certificate-authority",
        cluster.certificate_authority_data,
        cluster.certificate_authority,
    )?;
    let cert =
        reader.pem("client-certificate", user.client_certificate_data, user.client_certificate)?;
    let key = reader.pem("client-key", user.client_key_data, user.client_key)?;
    let inline_token = given(user.token)
        .map(|text| Text { origin: format!("the token in {}", path.display()), text });
    let token = reader.referenced("token", user.token_file)?.or(inline_token);
    let awaited = reader.awaited;

    if cluster.insecure_skip_tls_verify == Some(true) && ca.is_none() && awaited.is_none() {
        return Err(file.invalid(
            "skips TLS verification, which hawser never does; set certificate-authority instead",
        ));
    }
    if (user.exec.is_some() || user.auth_provider.is_some()) && cert.is_none() && token.is_none() {
        return Err(file.invalid("gets its credentials from a plugin, which hawser does not run; use one with a client certificate or a token"));
    }
    Ok(Contents { ca, cert, key, token, server_name: given(cluster.tls_server_name), awaited })
}

fn current(config: Kubeconfig) -> Result<(Cluster, User), String> {
    let mut contexts = config.contexts.unwrap_or_default();
    let context = match given(config.current_context) {
        Some(name) => find("context", contexts, &name)?,
        None if contexts.len() == 1 => contexts.remove(0).value.unwrap_or_default(),
        None => {
            return Err(
                "has no current-context; choose one with `kubectl config use-context`".to_owned()
            );
        }
    };
    let cluster =
        find("cluster", config.clusters.unwrap_or_default(), &context.cluster.unwrap_or_default())?;
    let user =
        given(context.user).map(|name| find("user", config.users.unwrap_or_default(), &name));
    Ok((cluster, user.transpose()?.unwrap_or_default()))
}

fn find<T: Default>(kind: &str, list: Vec<Named<T>>, name: &str) -> Result<T, String> {
    let found = list.into_iter().find(|entry| entry.name.as_deref().unwrap_or_default() == name);
    found.map(|entry| entry.value.unwrap_or_default()).ok_or_else(|| {
        let name = printable(&secret::hidden(name.to_owned()));
        format!("has no {kind} named \"{name}\"; add it or choose another context")
    })
}

fn given(value: Option<String>) -> Option<String> {
    value.filter(|value| !value.trim().is_empty())
}

struct Reader<'a> {
    path: &'a Path,
    file: &'a Text,
    follow: Follow,
    awaited: Option<String>,
}

impl Reader<'_> {
    fn pem(
        &mut self,
        key: &str,
        data: Option<String>,
        path: Option<String>,
    ) -> Result<Option<Text>, CredentialError> {
        let Some(data) = given(data) else { return self.referenced(key, path) };
        let data: String = data.split_whitespace().collect();
        let decoded = STANDARD_NO_PAD.decode(data.trim_end_matches('=')).ok();
        let text = decoded.and_then(|bytes| String::from_utf8(bytes).ok()).ok_or_else(|| {
            self.file
                .invalid(&format!("has a {key}-data that is not PEM in base64; encode it again"))
        })?;
        Ok(Some(Text { origin: format!("{key}-data in {}", self.path.display()), text }))
    }

    fn referenced(
        &mut self,
        key: &str,
        path: Option<String>,
    ) -> Result<Option<Text>, CredentialError> {
        let Some(path) = given(path) else { return Ok(None) };
        let path = self.path.parent().unwrap_or(Path::new("")).join(path);
        (self.follow)(key, &path, &mut self.awaited)
    }
}
