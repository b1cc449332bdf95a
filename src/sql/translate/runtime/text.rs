//! Functions of strings and bytes. Bytes come and go as hexadecimal digits.

use std::net::IpAddr;

use regex::Regex;
use sha2::{Digest, Sha512};
use unicode_normalization::UnicodeNormalization;

use super::{Outcome, number};

fn bytes(digits: &str) -> Outcome<Vec<u8>> {
    hex::decode(digits).map_err(|error| error.to_string())
}

pub fn call(name: &str, arguments: &[&str]) -> Outcome {
    Ok(match (name, arguments) {
        ("instr", [text, part, start, count]) => place_of(text, part, number(start)?, number(count)?)?.to_string(),
        ("regexp_instr", [text, pattern, start, count, side]) => {
            place_of_match(text, pattern, number(start)?, number(count)?, number(side)?)?.to_string()
        }
        ("edit_distance", [one, other]) => strsim::levenshtein(one, other).to_string(),
        ("soundex", [text]) => soundex(text),
        ("normalize", [text, form]) => normalized(text, form),
        // Through upper case, ß and ς come to what folding makes of them.
        ("casefold", [text, form]) => normalized(
            &normalized(text, form).to_uppercase().chars().flat_map(char::to_lowercase).collect::<String>(),
            form,
        ),
        ("string_literal", [text]) => {
            quoted(text.chars(), |letter| letter.is_ascii_control() && !"\n\r\t".contains(letter))
        }
        ("bytes_literal", [digits]) => {
            format!("b{}", quoted(bytes(digits)?.into_iter().map(char::from), |byte| !matches!(byte, ' '..='~')))
        }
        ("sha512", [digits]) => hex::encode(Sha512::digest(bytes(digits)?)),
        ("to_base32", [digits]) => data_encoding::BASE32.encode(&bytes(digits)?),
        ("from_base32", [text]) => {
            let decoded = data_encoding::BASE32_NOPAD.decode(text.trim_end_matches('=').to_uppercase().as_bytes());
            hex::encode(decoded.map_err(|_| "the text is not base 32")?)
        }
        ("ip_from_string", [text]) => match text.parse().map_err(|_| format!("{text} is not an IP address"))? {
            IpAddr::V4(address) => hex::encode(address.octets()),
            IpAddr::V6(address) => hex::encode(address.octets()),
        },
        ("ip_to_string", [digits]) => {
            let all = bytes(digits)?;
            let address =
                <[u8; 4]>::try_from(&*all).map(IpAddr::from).or(<[u8; 16]>::try_from(&*all).map(IpAddr::from));
            address.map_err(|_| "an IP address has 4 or 16 bytes")?.to_string()
        }
        _ => return Err(format!("there is no function {name}")),
    })
}

fn normalized(text: &str, form: &str) -> String {
    match form {
        "nfd" => text.nfd().collect(),
        "nfkc" => text.nfkc().collect(),
        "nfkd" => text.nfkd().collect(),
        _ => text.nfc().collect(),
    }
}

/// Counted from 1, and 0 if there is none. A negative `start` searches backwards from that place.
fn place_of(text: &str, part: &str, start: i64, count: usize) -> Outcome<usize> {
    if start == 0 || count == 0 {
        return Err("the position and the occurrence are counted from 1".to_owned());
    }
    let letters = Vec::from_iter(text.chars());
    let part = Vec::from_iter(part.chars());
    let found = (0..=letters.len()).filter(|place| letters[*place..].starts_with(&part));
    let distance = start.unsigned_abs() as usize;
    let place = match start {
        1.. => found.filter(|place| place + 1 >= distance).nth(count - 1),
        _ => {
            found.rev().filter(|place| place + distance <= letters.len() + usize::from(part.is_empty())).nth(count - 1)
        }
    };
    Ok(place.map_or(0, |place| place + 1))
}

/// `side` is 0 for the start of the match, and 1 for what follows it.
fn place_of_match(text: &str, pattern: &str, start: usize, count: usize, side: u8) -> Outcome<usize> {
    if start == 0 || count == 0 || side > 1 {
        return Err("the position and the occurrence are counted from 1, and the side is 0 or 1".to_owned());
    }
    // In RE2 these classes hold only ASCII.
    let pattern = pattern.replace(r"\d", "[0-9]").replace(r"\w", "[0-9A-Za-z_]").replace(r"\s", r"[\t\n\f\r ]");
    let (Some((skipped, _)), false) = (text.char_indices().nth(start - 1), pattern.is_empty()) else { return Ok(0) };
    let regex = Regex::new(&pattern).map_err(|error| error.to_string())?;
    let found =
        regex.captures_iter(&text[skipped..]).nth(count - 1).and_then(|found| found.get(regex.captures_len() - 1));
    let byte = found.map(|found| skipped + if side == 0 { found.start() } else { found.end() });
    Ok(byte.map_or(0, |byte| text[..byte].chars().count() + 1))
}

fn soundex(text: &str) -> String {
    const GROUPS: [&str; 6] = ["bfpv", "cgjkqsxz", "dt", "l", "mn", "r"];
    let group = |letter: char| GROUPS.iter().position(|group| group.contains(letter.to_ascii_lowercase()));
    let mut letters = text.chars().filter(char::is_ascii_alphabetic);
    let Some(first) = letters.next() else { return String::new() };
    let mut code = first.to_string();
    let mut last = group(first);
    for letter in letters.filter(|letter| !"hwHW".contains(*letter)) {
        if let (Some(own), true) = (group(letter), group(letter) != last) {
            code += &(own + 1).to_string();
        }
        last = group(letter);
    }
    format!("{code:0<4.4}")
}

/// In double quotes, unless single ones need fewer escapes.
fn quoted(letters: impl Iterator<Item = char>, needs_code: impl Fn(char) -> bool) -> String {
    let letters = Vec::from_iter(letters);
    let quote = if letters.contains(&'"') && !letters.contains(&'\'') { '\'' } else { '"' };
    let escaped = |letter: char| match letter {
        '\n' | '\r' | '\t' | '\\' if !needs_code(letter) => letter.escape_default().to_string(),
        _ if letter == quote => format!("\\{letter}"),
        _ if needs_code(letter) => format!("\\x{:02x}", u32::from(letter)),
        _ => letter.to_string(),
    };
    format!("{quote}{}{quote}", String::from_iter(letters.into_iter().map(escaped)))
}
