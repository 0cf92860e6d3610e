//! Finds secrets by their form, and keeps their mask from being written back.

mod key_lines;
mod passwords;
mod tokens;

use std::ops::Range;

use forgeguard_plugin::{Output, state};

/// What a model reads in place of a secret.
pub const MASK: &str = "[redacted]";
/// No real path, which is the key of a known file, is like it.
const MASKED_KEY: &str = "masked";

/// The secrets in `text`, which comes from the file with this path if that is known.
pub fn find(text: &str, path: &str) -> Vec<Range<usize>> {
    let (mut secrets, mut keys, mut start) = (tokens::find(text), key_lines::Finder::default(), 0);
    for line in text.split_inclusive('\n') {
        let (own_path, content) = split_search_hit(line).unwrap_or((path, line));
        let name = own_path.rsplit('/').next().unwrap_or_default();
        let offset = start + line.len() - content.len();
        let found = passwords::find(content, name).chain(keys.next_line(content, name));
        secrets.extend(found.map(|secret| offset + secret.start..offset + secret.end));
        start += line.len();
    }
    secrets
}

/// The path and the content of a line such as `src/a.rs:12:content`.
fn split_search_hit(line: &str) -> Option<(&str, &str)> {
    let (path, rest) = line.split_once(':').filter(|(path, _)| !path.contains('='))?;
    let (number, content) = rest.split_once(':')?;
    number.parse::<u32>().is_ok().then_some((path, content))
}

/// Notes that the conversation has been shown a mask.
pub fn remember_masking(output: Output) -> Output {
    output.remembering(MASKED_KEY, true)
}

/// Whether it has been, so that a mask in a call may stand for a secret.
pub fn has_masked() -> bool {
    state::recall(MASKED_KEY).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found<'a>(text: &'a str, path: &str) -> Vec<&'a str> {
        find(text, path).into_iter().map(|range| &text[range]).collect()
    }

    #[test]
    fn a_password_is_found_by_its_name_or_its_place_in_a_url() {
        for (path, text, secret) in [
            (".env", "DB_PASSWORD=correct horse # ours\r\n", "correct horse"),
            ("deploy/prod.env", "export smtp_pass='a#b (c)'", "a#b (c)"),
            (".env.local", "JWT_SECRET = plain", "plain"),
            ("", "app/.env:3:session_token=abc", "abc"),
            ("", "docker run -e DB_PASSWORD=hunter app", "hunter"),
            ("", "URL=postgres://app:p@ss@db:5432/app", "p@ss"),
            ("", "redis://:s3cret@cache", "s3cret"),
            ("", "postgres://app:ab/cd+ef@db/app", "ab/cd+ef"),
            (".env", "DB_PASSWORD_PROD=hunter", "hunter"),
            (".env", "STRIPE_KEY=abcdefghijklmnop", "abcdefghijklmnop"),
            ("", "JWT_SECRET=correct (horse)\n", "correct (horse)"),
            ("config.json", r#"  "password": "hunter2","#, "hunter2"),
            ("compose.yml", "  password: postgres", "postgres"),
            ("app.py", r#"apiKey = "k3y-0f-th3-4pp-99""#, "k3y-0f-th3-4pp-99"),
            ("", r#"{"output":"DB_PASSWORD=\"hunter\""}"#, "hunter"),
        ] {
            assert_eq!(found(text, path), [secret], "{text}");
        }
    }

    #[test]
    fn code_references_and_other_settings_are_not() {
        for (path, text) in [
            ("app.py", "password = ask_user()\nif password == other: pass\nTOKEN = \"token\""),
            ("app.py", "connect(\n    PASSWORD=settings.password,\n    token=sha256_digest)"),
            ("app.py", "CACHE_KEY = \"user_profile_v2\""),
            ("run.sh", "DB_PASSWORD=\"$1\" PGPASSWORD=\"$db_pass\""),
            (".env", "TOKEN_TTL=3600\nPASSWORD_FILE=/run/a"),
            ("a.rs", "struct Login { password: String, token: Base64Token }"),
            (
                ".env",
                "MAX_TOKENS=4096\nDB_PASSWORD=\nAPI_TOKEN=${TOKEN}\nUSE_PASSWORD=true\nPWD=/srv",
            ),
            (".env", "SORT_KEY=name\nBYPASS=yes\nURL=https://example.com:8443/a@b"),
            (
                "ci.yml",
                "id-token: write\npassword: ${{ secrets.PASSWORD }}\npassword: Your password",
            ),
            ("README.md", "postgres://user:password@host and postgres://user:{secret}@host"),
        ] {
            assert_eq!(found(text, path), [""; 0], "{text}");
        }
    }

    #[test]
    fn lines_of_a_key_are_found_with_no_label_but_not_those_of_a_certificate() {
        let (line, digest) = ("aB3+".repeat(16), "ab12".repeat(16));
        assert_eq!(found(&format!("{line}\r\naB==\nmore\n"), ""), [&*line, "aB=="]);
        assert_eq!(found(&format!("a.txt:7:  {line}\n     8\t{line}"), ""), [&line; 2]);
        assert_eq!(found("abcd\n", ".ssh/id_ed25519"), ["abcd"]);
        let public = format!("{digest}\n-----BEGIN CERTIFICATE-----\n{line}\n");
        assert_eq!(found(&public, "notes.txt"), [""; 0]);
    }
}
