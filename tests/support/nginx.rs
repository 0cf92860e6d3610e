//! A real nginx on loopback.

use std::net::{TcpListener, TcpStream};

use tokio::process::{Child, Command};

use super::{Setup, until};

pub(crate) struct Nginx {
    pub(crate) url: String,
    #[allow(dead_code, reason = "it is ended with this, and the benchmarks measure it")]
    pub(crate) child: Child,
    _setup: Setup,
}

impl Nginx {
    /// Serves the files of `setup` with these directives.
    pub(crate) async fn start(setup: Setup, http: &str, server: &str) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|module| format!("{module}_temp_path scratch;"))
            .concat();
        let setup = setup.file(
            "nginx.conf",
            format!(
                "daemon off; master_process off; pid nginx.pid; events {{}}
                http {{
                    access_log off; keepalive_requests 100000000; client_body_buffer_size 8m;
                    client_max_body_size 0; {scratch} {http}
                    server {{ listen {address}; root .; {server} }}
                }}"
            ),
        );
        let mut command = Command::new("nginx");
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(setup.path(""));
        let child = command.kill_on_drop(true).spawn().unwrap();
        until(|| TcpStream::connect(address).is_ok()).await;
        Self { url: format!("http://{address}"), child, _setup: setup }
    }

    /// A reverse proxy that takes the servers at `urls` in turn.
    pub(crate) async fn before(urls: &[&str]) -> Self {
        let servers: String =
            urls.iter().map(|url| url.replace("http://", "server ") + ";").collect();
        let upstream =
            format!("upstream all {{ {servers} keepalive 32; keepalive_requests 100000000; }}");
        let server = "location / {
            proxy_pass http://all; proxy_http_version 1.1; proxy_set_header Connection '';
            proxy_set_header Host $host; proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 4 64k;
        }";
        Self::start(Setup::new(), &upstream, server).await
    }
}
