use super::*;

fn masked(text: &str) -> String {
    let known = Redaction::default()
        .with_home("/home/ann/")
        .with_dotenv("\u{feff}export DOOR=\"open $esame\" # note\r\n# OLD_TOKEN=t0k3\nMODE=local\nIDS=12345678, 87654321\nLONG=abcdefghijklmnopqrstuvwxyz");
    Redactor::new(&known).text(text).replace("[REDACTED]", "#")
}

#[test]
fn a_secret_is_masked_and_the_text_around_it_stays() {
    let key = ["sk", "a1B2c3D4e5F6g7H8"].join("-");
    let private_key =
        ["-----BEGIN RSA PRIVATE", "KEY-----\nMIIEowIBAAKCAQEA7bq98bq98bq98\nb3BlbnNzaC1rZXktdjEAAAAA"].join(" ");
    let cases = [
        (&*format!("use {key}."), "use #."),
        (&format!("a\\n{key} \x1b[1m{key}"), "a\\n# \x1b[1m#"),
        (&key.replace("c3", "c\u{200b}3"), "#"),
        (&format!("{private_key}\n-----END RSA PRIVATE KEY----- done"), "# done"),
        (&format!("{private_key}\n... cut off"), "#\n... cut off"),
        ("postgres://ann:p@ss@db/main and redis://:a/b@cache", "postgres://ann:#@db/main and redis://:#@cache"),
        ("DB_PASSWORD=hunter2 make", "DB_PASSWORD=# make"),
        ("  12|  clientSecret: 'two words'", "  12|  clientSecret: '#'"),
        ("login --password hunter2 --verbose", "login --password # --verbose"),
        ("-H 'Authorization: Basic YW5uOnB3' x", "-H 'Authorization: Basic #' x"),
        ("https://a.example/cb?code=abc&state=1&sig=x", "https://a.example/cb?code=#&state=1&sig=#"),
        (r##"log: {\"api_key\": \"short\"} end"##, r##"log: {\"api_key\": \"#\"} end"##),
        (r##"{"n": 1e400, "out": "{\"password\": \"a\\\"b\"}"}"##, r##"{"n": 1e400, "out": "{\"password\": \"#\"}"}"##),
        ("say open $esame, t0k3 or 87654321", "say #, # or #"),
        ("[bash] ran `echo abcdefghijklmno...`", "[bash] ran `echo #...`"),
        ("DB_PASSWORD=${DB_PASSWORD:-hunter2} A_PASSWORD={hunter2", "DB_PASSWORD=# A_PASSWORD=#"),
        ("password: -hunter2\nsecret: Zq8LmN3(x\nDB_PASSWORD=ab&cd=", "password: #\nsecret: #\nDB_PASSWORD=#"),
        ("mysql://ann:12/ab@db smtp://ann@corp.example:pw@host", "mysql://ann:#@db smtp://ann@corp.example:#@host"),
        ("[bash] ran `psql postgres://ann:hunter2...` -> exit 0", "[bash] ran `psql postgres://ann:#...` -> exit 0"),
        ("password: str = 'a'; const API_KEY: &str = \"b\";", "password: str = '#'; const API_KEY: &str = \"#\";"),
        ("headers = {'Authorization': f'Token abc'}", "headers = {'Authorization': f'Token #'}"),
        ("db:\n  password: >-\n    one\n    two\n  port: 1", "db:\n  password: >-\n    #\n  port: 1"),
        ("DB_PASSWORD := a\n**Password:** b2\n`A_SECRET`: `c`", "DB_PASSWORD := #\n**Password:** #\n`A_SECRET`: `#`"),
        ("password: bytes = b'a'; var secret string = 'b'", "password: bytes = b'#'; var secret string = '#'"),
        (
            "password = '''a b'''\nA_SECRET ?= c\nENV DB_PASSWORD d",
            "password = '''#'''\nA_SECRET ?= #\nENV DB_PASSWORD #",
        ),
        ("- name: DB_PASSWORD\n  value: a", "- name: DB_PASSWORD\n  value: #"),
        (r##"out: {"Name": "DB_PASSWORD", "Value": "a"}"##, r##"out: {"Name": "DB_PASSWORD", "Value": "#"}"##),
        ("ALTER USER a PASSWORD 'b'; mysql -uroot -pc", "ALTER USER a PASSWORD '#'; mysql -uroot -p#"),
        ("postgresql+psycopg://a:12/b@db", "postgresql+psycopg://a:#@db"),
        (
            "-> c run {\"argv\": [\"--password\", \"a\"]}\n{\"out\": \"pw: |\\n b\"}",
            "-> c run {\"argv\": [\"--password\", \"#\"]}\n{\"out\": \"pw: |\\n #\"}",
        ),
        ("<password>a b</password>", "<password>#</password>"),
        (
            r##"{"api_keys": ["a", "b"], "argv": ["--password", "c", "d"]}"##,
            r##"{"api_keys": ["#", "#"], "argv": ["--password", "#", "d"]}"##,
        ),
        (
            r##"[{"name": "DB_PASSWORD", "value": "a"}, {"value": "b"}]"##,
            r##"[{"name": "DB_PASSWORD", "value": "#"}, {"value": "b"}]"##,
        ),
        (r##"{"chat": 12345678, "password": 987654, "pass": 12}"##, r##"{"chat": "#", "password": "#", "pass": 12}"##),
        ("/home/ann/x /home/anna -home-ann-x", "~/x /home/anna ~-x"),
    ];
    cases.iter().for_each(|(text, expected)| assert_eq!(masked(text), *expected));
}

#[test]
fn code_and_prose_stay() {
    let texts = [
        "the task-management-system is in local mode",
        "npm_config_registry, max_tokens=4096, key: name, author: Ann, tokenizer=cl100k_base",
        "token := lexer.Next()\npassword = os.getenv(\"PASSWORD\")\nAuth: auth,\nif password == given {",
        "PASSWORD=${PASSWORD} SECRET=${A:-$B} password={password} --password --verbose http://localhost:80...",
        "def login(password: str, user: str = 'ann'): Vec<Token> tokens",
        "auth: NewOAuth2Client(cfg),\n**Auth:** Uses OAuth\n- `password`: the user's password",
        r#"{"auth_time": 1700000000}"#,
        "--- PASS: TestLogin (0.01s)",
        "API_KEY=$API_KEY http://localhost:3000/@vite/client",
        "data:image/png;base64,AAAA/AKIAABCDEFGHIJKLMNOP+A==",
    ];
    texts.iter().for_each(|text| assert_eq!(masked(text), *text));
}

#[test]
fn any_text_can_be_masked_and_json_stays_json() {
    let pieces =
        ["password", "token", "=", ": ", "\"", "\\", "'", " ", "\n", "é", "数", "sk-", "aB3aB3aB3aB3", "://", "@", "&"];
    let mut random = fastrand::Rng::with_seed(15);
    for _ in 0..3000 {
        let text: String = (0..random.usize(..14)).map(|_| *random.choice(&pieces).unwrap()).collect();
        masked(&text);
        let json = serde_json::json!({"a": [text, {&text: text}]}).to_string();
        serde_json::from_str::<serde_json::Value>(&masked(&json)).unwrap();
    }
}
