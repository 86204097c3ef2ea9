"""Words that show how a list is meant, in the most used languages. The probe judges what they miss."""

# ruff: noqa: RUF001

import regex


def _any_of(words: str, anywhere: str = "") -> regex.Pattern[str]:
    """Each has patterns with spaces between them, and `_` for a space. A word's `~` stands for any ending.

    `anywhere` is for scripts in which a word has no clear start.
    """
    whole = "|".join(words.replace("~", r"\w*").split()).replace("_", r"\s+")
    return regex.compile("|".join([rf"\b(?:{whole})\b", *anywhere.split()]), regex.IGNORECASE)


EACH = _any_of(
    "each every jede~ chaque chacune? cada ogni ciascun~ elke? iedere? кажд~ każd~ كل", "每 各 それぞれ 각 प्रत्येक"
)
THESE = _any_of(
    """these those following above below diese[nr]? folgenden? ces suivante?s est[aeo]s siguientes seguintes quest[ei]
    seguenti deze volgende эти следующ~ poniższ~ هذه""",
    "以下 下列 这些 次の 다음 निम्न",
)

# An instruction with these needs the items side by side.
RELATES_ITEMS = _any_of(
    r"""rank~ sort~ order~ reorder~ (?:re)?arrang~ prioriti[sz]~ alphabeti~ chronolog~ sequence timeline schedul~
    totals? sum add_(?:\w+_){0,3}up altogether together overall average mean median count tally percentage how_many
    which(?!_(?:language|category|country|city)) choose pick select recommend~ options? best worst most least odd_one
    better cheap(?:er|est) (?:bigg|larg|small|high|low)(?:er|est) compar~ contrast~ versus vs differen~ similar~ common
    summar~ merg~ combin~ consolidat~ into_(?:an?|one) group~ match~ pair~ duplicat~ contradict~ consistent steps?
    simultaneous~ system_of then finally
    sortier~ reihenfolge ordne gesamt~ insgesamt summe durchschnitt~ welche[rs]? wähle~ vergleich~ zusammen~ schritt~
    trie[rz]? ordre somme moyenne lequel laquelle chois~ meilleur~ résum~ étapes?
    orden~ ordin~ suma~ soma~ somma promedio m[eé]dia cuál qual[ei]? elige escolh~ scegli mejor melhor miglior~
    confront~ resum~ riassum~ pasos? passos? welke vergelijk~ samen~ volgorde
    (?:от|рас)?сортир~ упорядоч~ расположи~ сумм~ всего средн~ выбер~ как(?:ой|ая|ое) лучш~ сравн~ объедин~ шаг~""",
    """排序 排名 顺序 总 合计 一共 平均 哪 选 最 比较 合并 步骤 順 並べ 合計 どれ 選 比較 まとめ 要約 순서 합계
    비교 요약 رتب مجموع قارن أفضل لخص اختر क्रम कुल तुलना सबसे सारांश""",
)

# Without a word for "each", these ask one thing of all the items together.
ONE_QUESTION = _any_of(
    """who what when where why how context sources? documents? excerpts? according_to based_on question(?=:)
    (?:the|this)_(?:above_|following_)?(?:text|passage|article|story)"""
)

# One form for the whole answer, which entries with the user's marks would not have.
NAMES_FORMAT = _any_of(r"json~ yaml xml csv tsv html latex markdown comma[-\s]separated")
ASKS_FOR_FORM = _any_of(
    r"""format(?:ted)? array table separated_by (?:as|in|into|make|create)_an?_(?:\w+_)?(?:list|paragraph|dict~)
    (?:one|single|same)_(?:line|paragraph)
    (?:no|without|omit|drop|remove)_(?:\w+_)?(?:number(?:s|ing)|bullets) number_(?:them|the|your) bullet~
    (?:begin|start|end|finish|sign)~_(?:\w+_){0,3}with (?:under|at_most|within|than)_\d+_words
    tabelle tableau tabla tabela tabella tabel таблиц~""",
    "表格 表に 表形式 جدول तालिका",
)

# For a model that has no probes.
NAMES_KIND = {
    "translate": _any_of("translat~ übersetz~ tradu~ vertaal~ перевед~", "翻译 翻訳 번역"),
    "label": _any_of("classif~ klassifi~ clasifi~ label~ sentiment positiv~", "分类 分類"),
    "extract": _any_of("extract~"),
    "solve": _any_of("solve work_(?:these_|them_)?out löse résou~ resuelve resolva risolvi реши~"),
}

# Then an item's answer may need more than a line.
ASKS_FOR_MORE = _any_of(
    "explain~ explanation reason~ why justif~ detail~ show and also both und warum et pourquoi y e и почему",
    "和 并 理由",
)

REFERS_TO_ITEM = _any_of(
    r"""previous (?:the|mentioned|from)_(?:above|former|latter)
    (?:question|part|step|problem|item|answer|exercise)_\(?(?:\d+|[b-e])
    \(a\) q\d+ (?:the|that|this|your)_(?:result|answer)s? ^(?:then|now|next|finally|hence|and|also|after_that|he|she)
    ^(?:it|they|this|that|dann|danach|nun|puis|ensuite|luego|después|ahora|poi|depois|затем|теперь)
    ergebnis vorherig~ résultat précédent~ resultado anterior risultato результат~ предыдущ~""",
    "上一 上面 结果 然后 那个 它 他 她 その 結果",
)

# A long paragraph with these is no passage to be read, but a part of the instruction.
ADDRESSES_READER = _any_of("please you your i_(?:need|want|have) me each_(?:one|of_the[ms]e?) bitte por_favor s'il")

DEMONSTRATIVE = _any_of("there that this those these same")
PRONOUN = _any_of(
    """he she him his her it its they them their
    er ihn ihm sein[e]?[mnr]? dort diese[mnrs]? ce cette son sa ses il elle su sus ese esa eso allí él ella
    он она его её это~ там"""
)
