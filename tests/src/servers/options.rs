//! Settings for one server, or for every node of a topology.

use std::sync::Arc;

use super::Certificates;

/// The default is plain TCP with no password and no persistence.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub(super) args: Vec<String>,
    pub(super) config: Vec<String>,
    pub(super) tls: Option<Arc<Certificates>>,
}

impl Options {
    /// Adds command-line arguments, such as `["--maxmemory", "2mb"]`.
    #[must_use]
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(|&arg| arg.to_owned()));
        self
    }

    /// Adds a line to the configuration file, which Redis may rewrite, unlike its arguments.
    #[must_use]
    pub fn config(mut self, line: impl Into<String>) -> Self {
        self.config.push(line.into());
        self
    }

    /// Serves only TLS. Clients need a certificate, unless `tls-auth-clients no` is set too.
    #[must_use]
    pub fn tls(mut self, certificates: &Arc<Certificates>) -> Self {
        self.tls = Some(Arc::clone(certificates));
        self
    }

    pub(super) fn scheme(&self) -> &'static str {
        if self.tls.is_some() {
            "rediss"
        } else {
            "redis"
        }
    }
}
