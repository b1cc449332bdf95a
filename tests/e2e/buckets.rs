//! Files in buckets and on the web, against MinIO.

use object_store::aws::{AmazonS3, AmazonS3Builder, AwsAuthorizer, AwsCredential};
use object_store::client::{HttpRequest, HttpRequestBody};
use object_store::{ObjectStoreExt, PutPayload};

use crate::cloud::services::{MINIO, MINIO_PASSWORD, MINIO_USER};
use crate::support::Project;

struct Bucket {
    name: String,
    store: AmazonS3,
    runtime: tokio::runtime::Runtime,
}

impl Bucket {
    fn new() -> Self {
        let name = format!("bucket{}", fastrand::u32(..));
        let builder = AmazonS3Builder::new().with_endpoint(&MINIO.url).with_allow_http(true).with_bucket_name(&name);
        let store = builder.with_access_key_id(MINIO_USER).with_secret_access_key(MINIO_PASSWORD).build().unwrap();
        let bucket = Self { name, store, runtime: tokio::runtime::Runtime::new().unwrap() };
        bucket.configure("", "");
        bucket
    }

    /// A signed PUT on the bucket itself.
    fn configure(&self, query: &str, body: &str) {
        let credential = AwsCredential { key_id: MINIO_USER.into(), secret_key: MINIO_PASSWORD.into(), token: None };
        let mut request = HttpRequest::new(HttpRequestBody::from(body.to_owned()));
        (*request.method_mut(), *request.uri_mut()) =
            ("PUT".parse().unwrap(), format!("{}/{}{query}", MINIO.url, self.name).parse().unwrap());
        AwsAuthorizer::new(&credential, "s3", "us-east-1").try_authorize(&mut request, None).unwrap();
        let response = downriver::http::agent(crate::support::PATIENCE).run(request.map(|_| body)).unwrap();
        assert!(response.status().is_success(), "{response:?}");
    }

    fn open_to_all(&self) {
        let resources = [format!("arn:aws:s3:::{}", self.name), format!("arn:aws:s3:::{}/*", self.name)];
        let statement = serde_json::json!({"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"], "Resource": resources});
        self.configure("?policy", &serde_json::json!({"Version": "2012-10-17", "Statement": [statement]}).to_string());
    }

    fn put(&self, key: &str, content: &str) {
        self.runtime.block_on(self.store.put(&key.into(), PutPayload::from(content.to_owned()))).unwrap();
    }

    fn delete(&self, key: &str) {
        self.runtime.block_on(self.store.delete(&key.into())).unwrap();
    }

    fn project(&self, scheme: &str, connector: &str) -> Project {
        let glob = format!("{{connector: {connector}, path: '{scheme}://{}/days/*.csv'}}", self.name);
        let model = format!(
            "incremental: true\npartitions:\n  glob: {glob}\nsql: SELECT n FROM read_csv('{{{{ .partition.uri }}}}')"
        );
        let mut project = Project::new(&[("models/days.yaml", &model)]);
        let variables = [
            ("AWS_ENDPOINT_URL", MINIO.url.as_str()),
            ("STORAGE_EMULATOR_HOST", MINIO.url.as_str()),
            ("AWS_ACCESS_KEY_ID", MINIO_USER),
            ("AWS_SECRET_ACCESS_KEY", MINIO_PASSWORD),
        ];
        project.variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        project
    }
}

#[test]
fn only_new_and_changed_objects_are_loaded() {
    let bucket = Bucket::new();
    let project = bucket.project("s3", "s3");
    project.table("total", &format!("SELECT sum(n) AS n FROM 's3://{}/days/*.csv'", bucket.name));
    [("days/1.csv", "n\n1"), ("days/two words.csv", "n\n2"), ("other/3.csv", "n\n3")]
        .iter()
        .for_each(|(key, text)| bucket.put(key, text));
    project.run().did("days:full total:full");
    bucket.put("days/1.csv", "n\n1");
    project.run().did("");
    bucket.put("days/1.csv", "n\n7");
    assert_eq!(project.run().did("days:partitions total:full").node("days")["rows_written"], 1);
    bucket.delete("days/two words.csv");
    project.run();
    assert_eq!((project.rows("SELECT n FROM days"), project.rows("FROM total")), ("2 7".into(), "7".into()));
    project.cli("partitions days --missing").says(&format!("s3://{}/days/two words.csv", bucket.name));
}

#[test]
fn the_filename_of_an_object_is_its_url() {
    let bucket = Bucket::new();
    let project = bucket.project("s3", "s3");
    bucket.put("days/1.csv", "n,s\n1,a\n,\n");
    bucket.put("days/2.csv", "n,s\n2,b\n");
    let days = format!("s3://{}/days", bucket.name);
    project.table("plain", &format!("SELECT read_csv.n, filename FROM read_csv('{days}/*.csv', filename = TRUE)"));
    project.table("named", &format!("SELECT f.url FROM read_csv(['{days}/2.csv'], filename = 'url') AS f"));
    project.table("whole", &format!("SELECT filename FROM read_text('{days}/2.csv')"));
    project.run();
    assert_eq!(project.rows("FROM plain"), format!("1,{days}/1.csv 2,{days}/2.csv"));
    assert_eq!(project.rows("FROM named UNION FROM whole"), format!("{days}/2.csv"));
}

#[test]
fn a_public_bucket_needs_no_credentials_by_any_scheme() {
    let bucket = Bucket::new();
    bucket.open_to_all();
    bucket.put("days/1.csv", "n\n1");
    for (scheme, connector) in [("s3", "s3"), ("gs", "gcs")] {
        let mut project = bucket.project(scheme, connector);
        project.variables.truncate(2);
        project.table("web", &format!("FROM read_csv('{}/{}/days/1.csv')", MINIO.url, bucket.name));
        project.run().did("days:full web:full");
        project.run().did("");
        bucket.put("days/1.csv", &format!("n\n{}", scheme.len() + connector.len()));
        project.run().did("days:partitions web:full");
        assert_eq!(project.rows("SELECT n FROM days"), project.rows("FROM web"));
    }
}

#[test]
fn a_listing_that_fails_is_an_error_and_loses_nothing() {
    let bucket = Bucket::new();
    let mut project = bucket.project("s3", "s3");
    project.edit("models/days.yaml", "incremental: true", "");
    bucket.put("days/1.csv", "n\n1");
    project.run();
    project.variables[3].1 = "a-wrong-password".to_owned();
    let output = project.cli("run").exits(1).says("cannot list");
    assert!(!output.stderr.contains("a-wrong-password"));
    assert_eq!(project.rows("SELECT n FROM days"), "1");
    project.variables[3].1 = MINIO_PASSWORD.to_owned();
    project.run();
    project.run().did("");
}

#[test]
fn a_long_listing_is_read_to_its_end_within_the_cache_size() {
    let bucket = Bucket::new();
    let project = bucket.project("s3", "s3");
    project.write("downriver.yaml", "cache_size: 3KB");
    // A page has 1,000 names, and these come first.
    (0..1000).for_each(|number| bucket.put(&format!("days/{number}.txt"), "-"));
    (1..=12).for_each(|number| {
        bucket.put(&format!("days/z{number}.csv"), &format!("n,pad\n{number},{}", "x".repeat(1000)))
    });
    project.run();
    assert_eq!(project.rows("SELECT count(*), sum(n) FROM days"), "12,78");
    let files = walkdir::WalkDir::new(project.path(".downriver")).into_iter().flatten();
    assert!(files.filter(|entry| entry.path().extension().is_some_and(|end| end == "csv")).count() <= 3);
}

#[test]
fn dev_looks_at_a_bucket_at_its_start_and_on_request_only() {
    let bucket = Bucket::new();
    let project = bucket.project("s3", "s3").in_dev();
    bucket.put("days/1.csv", "n\n1");
    let daemon = project.daemon("dev");
    daemon.next_work().did("days:full");
    bucket.put("days/2.csv", "n\n2");
    project.table("other", "SELECT 1 AS n");
    daemon.next_work().did("other:full");
    project.run().did("days:partitions");
    assert_eq!(project.rows("SELECT n FROM days"), "1 2");
}

#[test]
fn a_buckets_files_have_one_schema_and_its_by_products_are_passed_over() {
    let bucket = Bucket::new();
    let project = bucket.project("s3", "s3");
    project.table("every", &format!("SELECT n FROM read_csv('s3://{}/days/**')", bucket.name));
    bucket.put("days/1.csv", "n\n1\n");
    bucket.put("days/2.csv", "Title\n\nm;n\n0;2,5\n");
    for key in ["days/_temporary/3.csv", "days/._1.csv", "days/_SUCCESS", "days/old_$folder$"] {
        bucket.put(key, "n\n9\n");
    }
    project.run();
    assert_eq!(project.rows("SELECT n FROM days UNION ALL FROM every"), "1.0 1.0 2.5 2.5");
}
