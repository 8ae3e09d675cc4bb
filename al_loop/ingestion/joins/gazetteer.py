"""Lists well-known places and peoples in English, as normalized names unless stated otherwise."""

from al_loop.ingestion.joins.titles import split_words


def _split_names(text: str) -> frozenset[str]:
    return frozenset(" ".join(name.split()) for name in text.split(","))


AMBIGUOUS_PLACES = _split_names(
    """carolina, columbia, congo, dakota, galicia, georgia, guinea, macedonia, new york, san juan,
    santa cruz, victoria, washington"""
)
"""Each is the usual name of several well-known places."""

POLYSEMOUS_NAMES = split_words("congolese dominican georgian guinean indian latin macedonian rome")
"""Each is the usual name of several peoples, or of both a city and a historical state."""

NAMESAKE_PLACES = _split_names(
    """aberdeen, alexandria, amsterdam, athens, bath, belfast, belgrade, berlin, birmingham,
    brighton, bristol, cairo, cambridge, canterbury, china, cuba, delhi, denmark, dover, dublin,
    durham, exeter, florence, geneva, glasgow, hamburg, hanover, holland, jamaica, lancaster,
    lebanon, lima, lisbon, liverpool, london, madrid, manchester, mexico, milan, moscow, naples,
    newcastle, norway, odessa, oxford, paris, perth, peru, plymouth, poland, portsmouth, rome,
    toledo, venice, vienna, warsaw, waterloo, windsor, york"""
)
"""Alone, each denotes one place. Followed by a region, as in "Paris, Texas", it denotes another."""

REGIONS = _split_names(
    """Alabama, Alaska, Arizona, Arkansas, California, Colorado, Connecticut, Delaware, Florida,
    Georgia, Hawaii, Idaho, Illinois, Indiana, Iowa, Kansas, Kentucky, Louisiana, Maine, Maryland,
    Massachusetts, Michigan, Minnesota, Mississippi, Missouri, Montana, Nebraska, Nevada,
    New Hampshire, New Jersey, New Mexico, New York, North Carolina, North Dakota, Ohio, Oklahoma,
    Oregon, Pennsylvania, Rhode Island, South Carolina, South Dakota, Tennessee, Texas, Utah,
    Vermont, Virginia, Washington, West Virginia, Wisconsin, Wyoming, Alberta, British Columbia,
    Manitoba, New Brunswick, Nova Scotia, Ontario, Quebec, Saskatchewan, New South Wales,
    Queensland, South Australia, Tasmania, Victoria, Western Australia"""
)
"""The states and provinces that follow a town's name, as they are written."""

REGION_KEYS = frozenset(map(str.casefold, REGIONS))

COUNTRIES = split_words(
    """afghanistan albania algeria andorra angola argentina armenia australia austria azerbaijan
    bahamas bahrain bangladesh barbados belarus belgium belize benin bhutan bolivia bosnia botswana
    brazil britain brunei bulgaria burma burundi cambodia cameroon canada chad chile china colombia
    comoros croatia cuba cyprus czechia czechoslovakia denmark djibouti dominica ecuador egypt
    england eritrea estonia eswatini ethiopia fiji finland france gabon gambia germany ghana greece
    greenland grenada guatemala guyana haiti honduras hungary iceland india indonesia iran iraq
    ireland israel italy jamaica japan jordan kazakhstan kenya kiribati korea kosovo kuwait
    kyrgyzstan laos latvia lebanon lesotho liberia libya liechtenstein lithuania luxembourg
    madagascar malawi malaysia maldives mali malta mauritania mauritius mexico micronesia moldova
    monaco mongolia montenegro morocco mozambique myanmar namibia nauru nepal netherlands nicaragua
    niger nigeria norway oman pakistan palau palestine panama paraguay persia peru philippines
    poland portugal prussia qatar romania russia rwanda samoa scotland senegal serbia seychelles
    singapore slovakia slovenia somalia spain sudan suriname sweden switzerland syria taiwan
    tajikistan tanzania thailand togo tonga tunisia turkey turkmenistan tuvalu türkiye uae uganda uk
    ukraine uruguay us usa ussr uzbekistan vanuatu venezuela vietnam wales yemen yugoslavia zambia
    zimbabwe"""
)
"""The countries whose name is one word."""

WORLD_REGIONS = split_words(
    """africa america americas antarctica arctic asia atlantic balkans caribbean earth eurasia
    europe mediterranean oceania pacific scandinavia siberia"""
)

MAJOR_CITIES = split_words(
    """accra algiers ankara atlanta auckland baghdad baltimore bangalore bangkok barcelona beijing
    beirut bogotá boston brisbane brooklyn bronx brussels bucharest budapest calgary canberra
    caracas chennai chicago cologne copenhagen dallas damascus denver detroit dhaka dubai edinburgh
    frankfurt guangzhou hanoi havana helsinki hollywood houston istanbul jakarta jerusalem
    johannesburg kabul karachi kiev kolkata kyiv kyoto lagos lahore lyon manhattan manila marseille
    melbourne miami minneapolis minsk montreal mumbai munich nairobi osaka oslo ottawa philadelphia
    pittsburgh prague riga riyadh rotterdam seattle seoul shanghai shenzhen sofia stockholm sydney
    taipei tallinn tehran tokyo toronto tunis turin vancouver vilnius zagreb zurich zürich"""
) | _split_names("hong kong, las vegas, los angeles, new orleans, new york city, san francisco")

DEMONYMS = split_words(
    """afghan african albanian algerian american arab arabic argentine argentinian armenian asian
    australian austrian azerbaijani bangladeshi basque belarusian belgian bengali bolivian bosnian
    brazilian british bulgarian burmese cambodian canadian catalan chilean chinese colombian
    croatian cuban czech danish dutch ecuadorian egyptian english estonian ethiopian european
    filipino finnish flemish french german ghanaian greek haitian hungarian icelandic indian
    indonesian iranian iraqi irish israeli italian jamaican japanese kazakh kenyan korean kurdish
    latin latvian lebanese lithuanian malaysian maltese mexican mongolian moroccan nepali nigerian
    norwegian ottoman pakistani palestinian panamanian persian peruvian polish portuguese romanian
    russian saudi scottish serbian singaporean slovak slovenian somali soviet spanish swedish swiss
    syrian taiwanese tamil thai tibetan tunisian turkish ugandan ukrainian uruguayan venezuelan
    vietnamese welsh yugoslav"""
) | {f"{country}n" for country in COUNTRIES if country.endswith("a")}

IRREGULAR_DEMONYMS = {
    "american": "united states",
    "british": "united kingdom",
    "danish": "denmark",
    "dutch": "netherlands",
    "emirati": "united arab emirates",
    "filipino": "philippines",
    "flemish": "flanders",
    "french": "france",
    "irish": "ireland",
    "welsh": "wales",
}
"""The place of each demonym that does not begin like that place's name."""

LANGUAGES = split_words(
    """albanian arabic armenian azerbaijani basque belarusian bengali bosnian bulgarian burmese
    catalan chinese croatian czech danish dutch english estonian filipino finnish flemish french
    german greek hungarian icelandic indonesian irish italian japanese kazakh korean kurdish latin
    latvian lithuanian maltese mongolian nepali norwegian persian polish portuguese romanian russian
    serbian slovak slovenian somali spanish swedish tamil thai tibetan turkish ukrainian vietnamese
    welsh"""
)
"""The demonyms that also name a language."""

RELIGIONS = split_words("buddhist catholic christian hindu islamic jewish muslim protestant sikh")
