//! Where Redis is and how to get in, as JavaScript has parsed it. An empty user or password stands for none.

use napi_derive::napi;

use crate::shared::redis::{Login, Node, SentinelOptions, ServerOptions, TlsOptions};

#[napi(object, object_to_js = false)]
pub struct Servers {
    pub nodes: Vec<HostAndPort>,
    pub username: String,
    pub password: String,
    pub database: u32,
    pub sentinel: Option<Sentinel>,
    pub tls: Option<Tls>,
}

#[napi(object, object_to_js = false)]
pub struct HostAndPort {
    pub host: String,
    pub port: u16,
}

#[napi(object, object_to_js = false)]
pub struct Sentinel {
    pub name: String,
    pub username: String,
    pub password: String,
}

#[napi(object, object_to_js = false)]
pub struct Tls {
    pub verifies: bool,
    pub ca: Option<String>,
    pub node_roots: String,
    pub cert: Option<String>,
    pub key: Option<String>,
}

impl From<Servers> for ServerOptions {
    fn from(Servers { nodes, username, password, database, sentinel, tls }: Servers) -> Self {
        Self {
            nodes: nodes.into_iter().map(|HostAndPort { host, port }| Node { host, port }).collect(),
            login: Login { username, password },
            database,
            sentinel: sentinel.map(|Sentinel { name, username, password }| SentinelOptions {
                name,
                login: Login { username, password },
            }),
            tls: tls.map(|Tls { verifies, ca, node_roots, cert, key }| TlsOptions {
                verifies,
                ca,
                node_roots,
                cert_and_key: cert.zip(key),
            }),
        }
    }
}
