//! Profiles, assumed roles, encryption and Hadoop's tuning, against a mock of S3 and of STS.

use super::*;

const WRITE: &str = "CREATE TABLE t AS SELECT 1 AS n";

#[test]
fn options_that_only_tune_javas_clients_pass() {
    let bucket = Bucket::honouring("if-none-match");
    let tuning =
        "'fs.s3a.connection.maximum' = '100', 'cache-enabled' = 'false', 's3.threads.max' = '8'";
    let lake = session(&catalog("s3://lake/w", &format!("{}, {tuning}", bucket.s3_options())));
    assert_eq!(lake.rows(&format!("{WRITE}; SELECT n FROM t")), ["1"]);
}

#[test]
fn every_put_asks_for_encryption() {
    let bucket = Bucket::honouring("if-none-match");
    let encryption = "'fs.s3a.server-side-encryption-algorithm' = 'SSE-KMS', 'fs.s3a.server-side-encryption.key' = 'alias/k'";
    session(&catalog("s3://lake/w", &format!("{}, {encryption}", bucket.s3_options()))).run(WRITE);
    let mut puts = bucket.take_requests();
    puts.retain(|request| request.method == "PUT");
    assert!(puts.len() > 4);
    for put in puts {
        let asked = ["", "-aws-kms-key-id"]
            .map(|end| put.header(&format!("x-amz-server-side-encryption{end}")));
        assert_eq!(asked, ["aws:kms", "alias/k"], "{}", put.path);
    }
}

#[test]
#[cfg(feature = "aws-profiles")]
fn a_role_is_assumed_with_the_given_keys() {
    let sts = Listener::start(|request| {
        let is_right = key_of(&request) == "key"
            && String::from_utf8_lossy(&request.body).contains("role%2Flake");
        let keys = "<AccessKeyId>of-role</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>";
        let body = format!(
            "<AssumeRoleResponse><AssumeRoleResult><Credentials>{keys}</Credentials></AssumeRoleResult></AssumeRoleResponse>"
        );
        Some(Reply::new(if is_right { 200 } else { 403 }, body))
    });
    let bucket = Bucket::honouring("if-none-match");
    let role = format!(
        "'s3.assumed.role.arn' = 'arn:aws:iam::1:role/lake', 's3.assumed.role.sts.endpoint' = 'http://127.0.0.1:{}'",
        sts.port
    );
    session(&catalog("s3://lake/w", &format!("{}, {role}", bucket.s3_options()))).run(WRITE);
    assert_signed_by(&bucket, "of-role");
}

#[test]
#[cfg(all(feature = "aws-profiles", feature = "cli"))]
fn a_profile_gives_its_keys() {
    let (bucket, lake) = (Bucket::honouring("if-none-match"), Lake::new());
    let file = lake.path().join("credentials");
    std::fs::write(
        &file,
        "[lake]\naws_access_key_id = of-profile\naws_secret_access_key = s3cret\n",
    )
    .unwrap();
    let options =
        format!("'s3.endpoint' = 'http://127.0.0.1:{}', 's3.profile' = 'lake'", bucket.port);
    let mut shell = lake.cli();
    shell.env("AWS_SHARED_CREDENTIALS_FILE", file).env("AWS_EC2_METADATA_DISABLED", "true");
    let output = shell
        .args(["-c", &format!("{}; {WRITE}", catalog("s3://lake/w", &options))])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_signed_by(&bucket, "of-profile");
}

#[cfg(feature = "aws-profiles")]
fn assert_signed_by(bucket: &Bucket, key: &str) {
    let keys: std::collections::BTreeSet<_> = bucket.take_requests().iter().map(key_of).collect();
    assert_eq!(Vec::from_iter(keys), [key]);
}
