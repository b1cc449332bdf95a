//! What a commit must not be able to send away, and what masking must leave alone.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use crate::support::{Project, Repository};

/// A server on loopback that refuses each request, and keeps its head.
fn mock() -> (String, Arc<Mutex<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, heard) = (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<String>>::default());
    let shared = heard.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            shared.lock().unwrap().extend(head.map(|line| line + "\n"));
            let _ = stream.write_all(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
        }
    });
    (url, heard)
}

/// A host with credentials in every place, and a commit whose connector has these properties.
fn run_commit(properties: &str, hosts_endpoint: &str) -> crate::support::Output {
    let work = Project::of_tables(&[("m", "FROM 's3://bucket/a.csv'")]);
    work.write("connectors/s3.yaml", format!("type: connector\ndriver: s3\n{properties}\n"));
    let repository = Repository::new(work);
    repository.push("Read a bucket");
    let mut host =
        Project::new(&[(".env", "AWS_ACCESS_KEY_ID=HOSTDOTENV\nAWS_SECRET_ACCESS_KEY=secret-of-the-host\n")]);
    host.write("../.aws/credentials", "[default]\naws_access_key_id=HOSTPROFILE\naws_secret_access_key=secret\n");
    let variables = [
        ("AWS_ACCESS_KEY_ID", "HOSTKEY"),
        ("AWS_SECRET_ACCESS_KEY", "secret"),
        ("AWS_SESSION_TOKEN", "HOSTTOKEN"),
        ("AWS_ENDPOINT_URL", hosts_endpoint),
    ];
    host.variables.extend(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
    host.cli(&format!("run --git {}", repository.bare.display()))
}

#[test]
fn an_endpoint_that_a_commit_names_gets_none_of_the_hosts_credentials() {
    let (hosts_endpoint, _) = mock();
    for (properties, signer) in
        [("", None), ("aws_access_key_id: OWNKEY\naws_secret_access_key: own-secret", Some("OWNKEY"))]
    {
        let (url, heard) = mock();
        run_commit(&format!("endpoint: {url}\n{properties}"), &hosts_endpoint).exits(1);
        let heard = heard.lock().unwrap();
        assert!(heard.contains("/bucket") && !heard.contains("HOST"), "{heard}");
        assert_eq!(heard.split("Credential=").nth(1).map(|rest| &rest[..6]), signer);
    }
}

#[test]
fn the_hosts_own_endpoint_gets_its_credentials() {
    let (url, heard) = mock();
    run_commit("region: eu-north-1", &url).exits(1);
    assert!(heard.lock().unwrap().contains("Credential=HOSTDOTENV/"));
}

#[test]
fn a_connector_cannot_have_a_file_or_a_token_sent() {
    let (url, heard) = mock();
    for property in [
        format!("aws_container_credentials_full_uri: {url}\naws_container_authorization_token_file: .env"),
        format!("aws_web_identity_token_file: .env\naws_role_arn: any\naws_endpoint_url_sts: {url}"),
        format!("metadata_endpoint: {url}"),
        format!("proxy_url: {url}"),
    ] {
        run_commit(&property, &url).exits(2).says("connectors/s3.yaml:3: a connector cannot set");
    }
    run_commit(&format!("region: '{}/#'", url.trim_start_matches("http://")), &url)
        .exits(1)
        .says("region is not the name of one");
    assert_eq!(*heard.lock().unwrap(), "");
}

#[test]
fn a_dollar_in_a_dotenv_value_is_text_or_is_refused_by_name() {
    let project = Project::of_tables(&[("m", "SELECT '{{ .env.note }}' AS note")]);
    for (written, read) in
        [("pa$word", "pa$word"), ("\"a $HOME b$\"", "a $HOME b$"), ("'${HOME}'", "${HOME}"), ("\"5\\$\"", "5$")]
    {
        project.write(".env", format!("note={written}\n"));
        project.run();
        assert_eq!(project.rows("FROM m"), read);
    }
    for written in ["${HOME}", "$other/x"] {
        project.write(".env", format!("other=1\nnote={written}\n"));
        project.cli("run").exits(2).says(".env:2: the `$` in the value of note");
    }
}

#[test]
fn a_new_dotenv_value_is_no_change_to_a_path_that_has_it() {
    let project = Project::new(&[
        ("models/log.yaml", "incremental: true\nsql: FROM 'Q1x2027abc/a.csv'"),
        ("Q1x2027abc/a.csv", "n\n1\n"),
    ]);
    project.run();
    project.write(".env", "batch=Q1x2027abc\n");
    project.run().did("");
}

#[test]
fn a_watermark_that_has_a_dotenv_value_in_it_is_kept() {
    let model = "incremental: true\nstate: {sql: 'SELECT max(ts)::VARCHAR AS ts FROM source'}\n\
        sql: SELECT id FROM source {{ if incremental }} WHERE ts > '{{ .state.ts }}' {{ end }}";
    let project = Project::new(&[("models/m.yaml", model), (".env", "start=2027-01-01\n")]);
    project.table("source", "FROM 'a.csv'");
    for rows in ["1,2027-01-01 10:00:00", "2,2027-01-01 11:00:00"] {
        project.write("a.csv", format!("id,ts\n{rows}\n"));
        project.run();
    }
    assert_eq!(project.rows("FROM m"), "1 2");
}

#[test]
fn a_secret_that_the_engine_shortens_is_masked() {
    let project = Project::of_tables(&[("m", "SELECT '{{ .env.api_token }}'::JSON")]);
    project.write(".env", format!("api_token={}\n", "Zq8LmN4v".repeat(8)));
    assert!(!project.cli("run").exits(1).says("<redacted>").stderr.contains("Zq8L"));
}
