//! What may be said of a connection string in an error, a log line or a status.

const SHOWN: [&str; 5] = ["service", "host", "hostaddr", "port", "dbname"];

pub struct Address {
    pub label: String,
    secrets: Vec<String>,
}

impl Address {
    /// `options` is libpq's reading of `conninfo`. None for a URI in which an unescaped `@` or `/`
    /// has spilled part of the password into options that errors quote.
    pub fn new(conninfo: &str, options: &[(String, String)]) -> Option<Address> {
        let is_uri = ["postgresql://", "postgres://"].iter().any(|scheme| conninfo.starts_with(scheme));
        let spilled =
            |(keyword, value): &(String, String)| SHOWN.contains(&keyword.as_str()) && value.rfind('@') > Some(0);
        if is_uri && options.iter().any(spilled) {
            return None;
        }
        let shown = options.iter().filter(|(keyword, _)| SHOWN.contains(&keyword.as_str()));
        let secrets = options.iter().filter(|(keyword, value)| keyword.ends_with("password") && !value.is_empty());
        let mut address = Address { label: String::new(), secrets: secrets.map(|(_, value)| value.clone()).collect() };
        address.label =
            address.redact(&shown.map(|(keyword, value)| format!("{keyword}={value}")).collect::<Vec<_>>().join(" "));
        Some(address)
    }

    pub fn has_password(&self) -> bool {
        !self.secrets.is_empty()
    }

    /// `message` on one line, and with no password. One can land in another option: libpq reads
    /// `user= password=x` as a user named `password=x`.
    pub fn redact(&self, message: &str) -> String {
        let message = self.secrets.iter().fold(message.to_owned(), |message, secret| message.replace(secret, "***"));
        let words = message.split_whitespace().map(|word| match word.split_once("password=") {
            Some((before, _)) => format!("{before}password=***"),
            None => word.to_owned(),
        });
        words.collect::<Vec<_>>().join(" ")
    }
}
