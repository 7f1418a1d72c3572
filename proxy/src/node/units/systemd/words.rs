//! Splits a value into words by systemd's rules for quotes and backslashes, which differ from a
//! shell's: an escape means the same within either kind of quotes, and `#` starts no comment.

/// What a backslash does. Each place where systemd splits words has a rule of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Escapes {
    /// `Environment=` takes C's escapes, and any other is an error.
    Strict,
    /// `ExecStart=` takes C's escapes, and keeps any other as it is.
    KeepUnknown,
    /// In the value of a `$NAME`, a backslash protects the next character, and a quote may stay open.
    Literal,
}

/// A quote is left open, or an escape is unknown.
pub(super) struct InvalidWord;

/// The words of a value. It ends after the first invalid one.
pub(super) struct Words<'a> {
    rest: &'a [u8],
    escapes: Escapes,
}

impl<'a> Words<'a> {
    pub(super) fn new(text: &'a str, escapes: Escapes) -> Self {
        Self { rest: text.as_bytes(), escapes }
    }

    /// Skips the next word if it is written exactly as `word`.
    pub(super) fn skip_unquoted(&mut self, word: &str) -> bool {
        match self.rest.trim_ascii_start().strip_prefix(word.as_bytes()) {
            Some(rest) if rest.first().is_none_or(u8::is_ascii_whitespace) => {
                self.rest = rest;
                true
            }
            _ => false,
        }
    }

    fn read_word(&mut self) -> Result<String, InvalidWord> {
        let mut word = Vec::new();
        let mut open_quote = None;
        while let Some(&byte) = self.rest.split_off_first() {
            match (byte, open_quote) {
                (b'\\', _) => self.read_escape(&mut word)?,
                (b'"' | b'\'', None) => open_quote = Some(byte),
                (_, Some(quote)) if byte == quote => open_quote = None,
                (_, None) if byte.is_ascii_whitespace() => break,
                _ => word.push(byte),
            }
        }
        if open_quote.is_some() && self.escapes != Escapes::Literal {
            return Err(InvalidWord);
        }
        Ok(String::from_utf8_lossy(&word).into_owned())
    }

    fn read_escape(&mut self, word: &mut Vec<u8>) -> Result<(), InvalidWord> {
        if self.escapes == Escapes::Literal {
            word.extend(self.rest.split_off_first());
        } else if let Some((bytes, length)) = c_escape(self.rest) {
            word.extend(bytes);
            self.rest = &self.rest[length..];
        } else if self.escapes == Escapes::KeepUnknown {
            word.push(b'\\');
            word.extend(self.rest.split_off_first());
        } else {
            return Err(InvalidWord);
        }
        Ok(())
    }
}

impl Iterator for Words<'_> {
    type Item = Result<String, InvalidWord>;

    fn next(&mut self) -> Option<Self::Item> {
        self.rest = self.rest.trim_ascii_start();
        if self.rest.is_empty() {
            return None;
        }
        Some(self.read_word().inspect_err(|_| self.rest = &[]))
    }
}

/// Decodes what follows a backslash. Returns its bytes, and how many bytes of `text` it took.
fn c_escape(text: &[u8]) -> Option<(Vec<u8>, usize)> {
    let byte = |value: u32| Some(vec![u8::try_from(value).ok()?]);
    let character = |value: u32| Some(char::from_u32(value)?.to_string().into_bytes());
    let simple = match *text.first()? {
        b'a' => 0x07,
        b'b' => 0x08,
        b'f' => 0x0C,
        b'n' => b'\n',
        b'r' => b'\r',
        b's' => b' ',
        b't' => b'\t',
        b'v' => 0x0B,
        itself @ (b'\\' | b'"' | b'\'') => itself,
        b'x' => return Some((byte(nonzero_number(text.get(1..3)?, 16)?)?, 3)),
        b'u' => return Some((character(nonzero_number(text.get(1..5)?, 16)?)?, 5)),
        b'U' => return Some((character(nonzero_number(text.get(1..9)?, 16)?)?, 9)),
        _ => return Some((byte(nonzero_number(text.get(..3)?, 8)?)?, 3)),
    };
    Some((vec![simple], 1))
}

fn nonzero_number(digits: &[u8], radix: u32) -> Option<u32> {
    let digits = str::from_utf8(digits).ok().filter(|digits| !digits.starts_with('+'))?;
    u32::from_str_radix(digits, radix).ok().filter(|&number| number != 0)
}
