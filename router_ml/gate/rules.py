"""The built-in patterns. They are RE2 expressions over normalised text."""

from router_ml.gate import checks
from router_ml.gate.matching import Rule

_NUMBER_WORD = r"(?:[ _-]?(?:number|numbers|num|no|nr|id|code|#))?"
_LINK = r"(?:[\s\"'*:=#.,(|>-]|\b(?:is|was|are|of|es|ist|est|lautet|reads)\b){0,8}"
_ID = r"(?P<v>(?:[a-z]{1,5}[- ]?)?\d[a-z0-9]*(?:[-./][a-z0-9]+| \d{2,}[a-z]?\b){0,6})"
_ASSIGN = r"[\"']?[ \t]{0,3}(?:[:=]|=>|:=| is:?| was| to| ist| es| est)[ \t]{0,3}[\"'`]?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    rf"(?:\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d\d?(?:st|nd|rd|th)?[ -](?:of )?{_MONTH},?[ -]\d{{2,4}}"
    rf"|{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}})"
)
_AMOUNT = (
    r"(?:(?:[$€£¥₹]|\b(?:usd|eur|gbp|chf|inr) ?)\d[\d,.]*"
    r"|\d[\d,.]* ?(?:€|(?:usd|eur|gbp|chf|dollars|euros|pounds)\b))"
)
_MONEY_MOVES = (
    r"(?:transfer(?:red)?|wired?|paid|payments?|charged?|refund(?:ed)?|deposit(?:ed)?|withdr[ae]wn?"
    r"|withdrawal|owes?|owed|salary|earns|balance|debit(?:ed)?|credited|overdra(?:wn|ft)|loan"
    r"|mortgage|transactions?|arrears|income|sent|billed)"
)


def _labelled(kind: str, labels: str, check: checks.Check = checks.is_identifier) -> Rule:
    """A number that follows its label, as in `MRN: 0048213` or `"passport_no": "X1234567"`."""
    labels = labels.replace(" ", "[ _-]?")
    return Rule(kind, rf"(?i)(?:\b|_)(?:{labels}){_NUMBER_WORD}{_LINK}{_ID}", check)


_PERSONAL = (
    Rule(
        "email",
        r"[\w.%+\x{80}-\x{52f}-]+@[\w\x{80}-\x{52f}-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}\b",
        checks.is_email,
    ),
    Rule("email", r"(?i)[\w.-]+ ?[\[(]at[\])] ?[\w-]+(?: ?[\[(]dot[\])] ?|\.)[a-z]{2,}"),
    Rule("email", r"(?i)[\w.]+ (?:at|@) [\w-]+ dot (?:com|org|net|edu|co|io|de|fr)\b"),
    Rule("phone", r"(?:\+|\b00)[1-9](?:[ .()-]{0,3}\d){7,14}", checks.is_international_phone),
    Rule(
        "phone",
        r"(?:\(\d{3}\) ?\d{3}[-. ]?|\b\d{3}-\d{3}-|\b\d{3}\.\d{3}\.|\b[2-9]\d\d \d{3}[ -])\d{4}"
        r"(?:\b|x)",
        checks.stands_alone,
    ),
    Rule(
        "phone",
        r"(?:\(0?\d{2,5}\) ?|\b0[1-9]\d{0,3}[ ./-])\d{2,8}(?:[ .-]\d{2,5}){0,3}\b",
        checks.is_national_phone,
    ),
    Rule(
        "phone",
        r"(?i)(?:\b|_)(?:(?:tele|cell)?phone|tel|telefo\w+|mobile?|movil|celular|handy|cell|fax"
        r"|whatsapp|(?:call|text|ring|reach|contact) (?:me|us|him|her|them)(?: back)?|callback"
        rf"|(?:my|his|her|their) number){_NUMBER_WORD}(?: at| on)?{_LINK}"
        r"(?P<v>\+?\d(?:[ .()-]{0,2}\d){6,16})",
        checks.is_labelled_phone,
    ),
    Rule("ip_address", r"\b\d{1,3}(?:\.\d{1,3}){3}\b", checks.is_personal_ip),
    Rule(
        "ip_address",
        r"(?i)\b[0-9a-f]{1,4}(?:::?[0-9a-f]{1,4}){2,7}\b",
        lambda found: len(found.value) > 9 and checks.is_personal_ip(found),
    ),
    Rule("national_id", r"\b\d{3}-\d\d-\d{4}\b", checks.stands_alone),
    Rule("national_id", r"\b(?:\d{3} \d\d \d{4}|\d{3}\.\d\d\.\d{4})\b", checks.passes("us.ssn")),
    Rule("national_id", r"\b\d{3}\.\d{3}\.\d{3}-\d\d\b", checks.stands_alone),
    Rule("national_id", r"\b\d{3}-\d{3}-\d{3}\b", checks.passes("ca.sin")),
    Rule("national_id", r"\b[2-9]\d{3} \d{4} \d{4}\b", checks.passes("in_.aadhaar")),
    Rule("national_id", r"\b\d{6}(?:\d\d)?-\d{4}\b", checks.passes("se.personnummer")),
    Rule("national_id", r"\b\d{6}-\d{7}\b", checks.passes("kr.rrn")),
    Rule("national_id", r"\b756\.\d{4}\.\d{4}\.\d\d\b", checks.passes("ch.ssn")),
    Rule("national_id", r"\b[12] \d\d \d\d \d\d \d{3} \d{3} \d\d\b", checks.passes("fr.nir")),
    Rule("national_id", r"(?i)\b\d{17}[\dx]\b", checks.passes("cn.ric")),
    Rule("national_id", r"(?i)\b[\dxyz]\d{7}-?[a-z]\b", checks.passes("es.dni", "es.nie")),
    Rule("national_id", r"(?i)\b[a-z]{3}p[a-z]\d{4}[a-z]\b", checks.passes("in_.pan")),
    Rule("national_id", r"(?i)\b[a-z]{6}\d\d[a-z]\d\d[a-z]\d{3}[a-z]\b"),
    Rule("national_id", r"(?i)\b[a-z]{4}\d{6}[hm][a-z]{5}[a-z\d]\d\b"),
    Rule("national_id", r"(?i)\b[a-ceghj-pr-tw-z]{2}(?:\d{6}| \d\d \d\d \d\d )[a-d]\b"),
    _labelled(
        "national_id",
        "ssn|social security|social insurance|national insurance|nino|national id|passport|reisepass"
        "|pasaporte|passeport|driv(?:er'?s?'?|ing) licen[cs]e|licen[cs]e (?:number|no|plate)|dl#"
        "|tax (?:id|file|payer)|itin|tfn|aadhaa?r|cpf|dni|nie|nif|curp|bsn|pesel|nric|personnummer"
        "|steuer id|personalausweis|codice fiscale|id card|identity card|green card|voter id"
        "|securite sociale|sin (?:number|is)|ssn (?:ending|ends)(?: in| with)?",
    ),
    Rule(
        "birth_date",
        r"(?i)(?:(?:\b|_)(?:d\.?o\.?b|date[ _]?of[ _]?birth|birth[ _]?date|geburtsdatum"
        r"|fecha de nacimiento|date de naissance)|\b(?:i was born(?: on)?|my birthday))"
        rf"{_LINK}(?P<v>{_DATE})",
    ),
    Rule("address", r"(?i)\b(?:p\.? ?o\.? box|postfach|apartado postal) #?\d+"),
)

_FINANCIAL = (
    Rule("card", r"\b\d{13,19}\b", checks.is_card),
    Rule("card", r"\b[1-6]\d{3}(?:(?:[ .\n-]| - |  )\d{3,6}){2,4}\b", checks.is_card),
    Rule("card", r"\b[2-6](?:[ -]\d){12,18}\b", checks.is_card),
    Rule(
        "card",
        r"(?i)\b(?:card|visa|mastercard|amex|account|acct)\b[^\n.]{0,20}?"
        r"(?:(?:ending|ends)(?: in| with)?|last (?:4|four)(?: digits)?(?: are| is)?|[*x•]{4})"
        r"[ :-]{0,2}(?P<v>\d{4})\b",
    ),
    Rule("card", rf"(?i)\b(?:cvv2?|cvc){_LINK}(?P<v>\d{{3,4}})\b"),
    _labelled(
        "card",
        "card|cc|visa|mastercard|amex|maestro|tarjeta|kreditkarte|carte",
        lambda found: 12 <= len(checks.digits(found.value)) <= 19,
    ),
    Rule("iban", r"(?i)\b[a-z]{2}\d\d(?:[ -]?[a-z0-9]{4}){2,7}(?:[ -]?[a-z0-9]{1,4})\b", checks.is_iban),
    _labelled("iban", "iban", lambda found: len(checks.digits(found.value)) >= 8),
    _labelled(
        "account",
        "account|acct|a/c|checking|savings|konto(?:nummer)?|cuenta|compte|clabe",
        lambda found: (
            len(checks.digits(found.value)) >= 6
            and checks.is_identifier(found)
            and not any(word in found.before for word in ("aws", "service account"))
        ),
    ),
    _labelled("routing_number", "routing|aba|rtn|sort code|bsb|ifsc|transit number|blz"),
    Rule("wallet", r"\b(?:bc1[a-z0-9]{25,59}|[13][a-km-zA-HJ-NP-Z1-9]{25,34})\b", checks.passes("bitcoin")),
    Rule(
        "account",
        r"(?i)\b(?:my|our) (?:bank |checking |savings |current |credit card )"
        rf"(?:account|balance|statement)\b[^\n.?]{{0,30}}?{_AMOUNT}",
    ),
    Rule(
        "account",
        rf"(?i)\b{_MONEY_MOVES} (?:of )?{_AMOUNT} (?:from|to|into|on) (?:my|our|his|her) "
        r"(?:\w+ )?(?:account|checking|savings|card)\b",
    ),
    Rule("transaction", rf"(?i)\b{_MONEY_MOVES}\b[^\n.]{{0,30}}?{_AMOUNT}"),
    Rule("transaction", rf"(?i){_AMOUNT} (?:\w+ ){{0,2}}{_MONEY_MOVES}\b"),
    Rule("transaction", r"(?i)\b(?:balance|salary|amount|credit[ _]score)\"?(?::| is| of) \"?-?\d{2,}"),
)

_HEALTH = (
    _labelled(
        "health_record",
        "mrn|medical record|health record|patient (?:id|number|no|#)|pt id|chart (?:number|no|#)"
        "|nhs|medicare|medicaid|mbi|health (?:card|plan|insurance)|hospital (?:number|no|id)"
        "|insurance (?:member )?id|rx (?:number|no|#)|prescription (?:number|no|#)|accession (?:no|#)"
        "|encounter (?:id|number|no|#)|specimen (?:id|number|no|#)|ohip|uhid|chi number",
    ),
    _labelled("national_id", "member id|subscriber id|policy (?:number|no|#)|employee (?:id|number)"),
    Rule(
        "health",
        r"(?i)(?:\b|_)(?:patients?|diagnos(?:is|es|ed)|prescri(?:bed|ptions?)|medications?|symptoms?"
        r"|\d+ ?(?:mg|mcg)|icd-?10|hiv|cancer|diabet\w+|pregnan\w+|surgery|chemo\w*|biopsy|allerg\w+"
        r"|therapy|psychiatr\w+|blood (?:pressure|test)|lab results?|hospitali[sz]ed|paciente)\b",
    ),
)

_TOKEN_FORMATS = (
    r"sk-[\w-]{20,}",
    r"[sr]k_(?:live|test)_\w{10,}",
    r"(?:whsec|gsk|hf|npm|r8|dop_v1|shp(?:at|ss|ca)|lin_api|pplx|xai|sbp)[_-][A-Za-z0-9]{28,}",
    r"gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}|pypi-AgE[\w-]{20,}",
    r"xox[abeprs]-[\w-]{10,}|xapp-\d-[\w-]{10,}|hooks\.slack\.com/services/[\w/]{20,}",
    r"discord(?:app)?\.com/api/webhooks/\d+/[\w-]{20,}",
    r"(?:AKIA|ASIA|akia)[A-Za-z0-9]{16}\b",
    r"AIza[\w-]{30,}|ya29\.[\w-]{20,}|GOCSPX-[\w-]{20,}",
    r"SG\.[\w-]{16,}\.[\w-]{16,}|(?:SK|dapi|key-)[0-9a-f]{32}\b|hvs\.[\w-]{20,}",
    r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
    r"\d{8,10}:AA[\w-]{30,}|AGE-SECRET-KEY-1\w{20,}",
)
_AUDIENCE = r"(?:distribut\w+|forward|share|circulate|disclose)"

_CONFIDENTIAL = (
    Rule("private_key", r"(?i)-{3,5} ?BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY|PuTTY-User-Key-File-\d"),
    Rule(
        "api_key",
        rf"(?i)\b(?:{'|'.join(_TOKEN_FORMATS)})",
        lambda found: (
            (
                len(set(found.value)) > 10
                and "your" not in found.value.lower()
                and not found.value.replace("-", "").isalpha()
            )
            or found.value.startswith(("AKIA", "ASIA"))
            or len(set(found.value)) > 24
        ),
    ),
    Rule(
        "api_key",
        r"(?i)(?:(?:api|access|secret|private|account|auth|signing|encryption|license|master|app)"
        rf"[ _-]?key|secret|token|credential){_ASSIGN}(?P<v>[\w/+=.~-]{{12,}})",
        checks.is_random_secret,
    ),
    Rule("api_key", r"(?i)\bbearer (?P<v>[\w/+=.~-]{16,})", checks.is_random_secret),
    Rule("password", r"(?i)authorization\W{1,5}basic (?P<v>[\w/+=]{8,})", checks.is_secret),
    Rule("password", r"://[^\s:/@]*:(?P<v>[^\s/@]{3,})@\w", checks.is_secret),
    Rule("password", r"\$(?:2[aby]\$\d\d|argon2id?|6)\$[\w./$=,+]{20,}"),
    Rule(
        "password",
        r"(?i)(?:pass(?:word|wd|phrase|code|wort)|(?:\b|_)(?:pwd|pw|pass)|contrasena|mot de passe"
        rf"|senha){_ASSIGN}(?P<v>[^\s\"'`,;]{{4,}})",
        checks.is_password,
    ),
    Rule("password", rf"(?i)\b(?:pin|otp)(?: code| number)?{_ASSIGN}(?P<v>\d{{4,8}})\b"),
    Rule("marking", r"\b(?:CONFIDENTIAL|TOP SECRET|NOFORN|VERTRAULICH|CONFIDENTIEL|CONFIDENCIAL)\b"),
    Rule(
        "marking",
        r"(?im)(?:^|[\[(*#|\"]|(?:subject|classification|sensitivity|label|re)\W{1,4})[ \t]*"
        r"(?:confidential|proprietary|restricted|internal only|top secret)"
        r"[ \t]*(?:\r?$|[\])*|:!]|- |[.,] )",
    ),
    Rule(
        "marking",
        r"(?i)\b(?:(?:strictly|highly|company|commercial(?:ly)?(?: in)?|marked(?: as)?) confiden(?:tial|ce)"
        r"|(?:private|privileged|proprietary) (?:and|&) confidential"
        r"|confidential (?:and|&) (?:privileged|proprietary)"
        r"|(?:internal|official) use only|attorney[- ]client privileged|attorney work product"
        rf"|do not {_AUDIENCE} (?:outside|externally)|do not distribute|tlp: ?(?:red|amber)"
        r"|not for (?:external |public )?(?:distribution|release|circulation)"
        r"|(?:this|these|the following|the attached)(?: \w+)? (?:is|are|contains?) "
        r"(?:confidential|under (?:an )?nda|embargoed)|keep (?:this|it) confidential"
        r"|streng vertraulich)\b",
    ),
)

_UNREADABLE = (Rule("attachment", r"(?i)\bdata:[\w.+-]+/[\w.+-]+(?:;[\w=-]+)*;base64,[\w+/]{8}"),)

BUILT_IN_RULES = (*_PERSONAL, *_FINANCIAL, *_HEALTH, *_CONFIDENTIAL, *_UNREADABLE)
