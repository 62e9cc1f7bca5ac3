"""What may stand beside a number under `bareNumber: false`. Any other mark could be a sign or a multiple."""

from etl_defs.contracts.model import Column
from etl_defs.sql import escape, rewrite

_ISO_4217 = """
    AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTN BWP BYN BZD CAD CDF CHF
    CLF CLP CNY COP CRC CUP CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GNF GTQ GYD HKD HNL
    HRK HTG HUF IDR ILS INR IQD IRR ISK JMD JOD JPY KES KGS KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL LYD MAD
    MDL MGA MKD MMK MNT MOP MRU MUR MVR MWK MXN MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR
    RON RSD RUB RWF SAR SBD SCR SDG SEK SGD SHP SLE SOS SRD SSP STN SVC SYP SZL THB TJS TMT TND TOP TRY TTD TWD TZS
    UAH UGX USD UYU UZS VED VES VND VUV WST XAF XCD XCG XDR XOF XPF YER ZAR ZMW ZWG
"""
_SIGNS = "[$£¥֏৳฿៛₡₦₩₪₫€₭₮₱₲₴₵₸₹₺₼₽₾₿﷼＄￡￥￦%％]"  # noqa: RUF001
"""Not the cent, which is a multiple."""
_SPELT_SIGNS = r"(?:US|A|AU|C|CA|HK|MX|NT|NZ|R|S)\$|(?:CN|JP)¥|zł|Kč|Ft|lei|円|元"
"""Not "M$" or "T€", which are multiples too."""

_ABBREVIATIONS = ("kr", "Kr", "Fr", "Rs")

_UNDOTTED = "|".join([*_ISO_4217.split(), *_ABBREVIATIONS, _SPELT_SIGNS, _SIGNS])
BUILT_IN = "|".join([*(rf"{word}\." for word in _ABBREVIATIONS), _UNDOTTED])


def without_units(column: Column, text: str) -> str:
    """The text without one unit before the number and one after it. Signs and parentheses stay."""
    own = sorted(column.units, key=len, reverse=True)
    unit = "|".join([*map(escape, own), BUILT_IN])
    # "Fr.95" is neither 95 nor 0.95, so a unit with a point needs a space behind it.
    undotted = "|".join([*(escape(each) for each in own if not each.endswith(".")), _UNDOTTED])
    before = rf"^([(+-]?)\p{{Zs}}*(?:(?:{unit})\p{{Zs}}+|(?:{undotted})([\d(+-])|{_SIGNS})"
    after = rf"\p{{Zs}}*(?:{unit})(\p{{Zs}}*[)-])?$"
    return rewrite(rewrite(text, before, r"\1\2"), after, r"\1")
