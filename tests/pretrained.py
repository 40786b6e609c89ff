"""Tiny random models of each Hugging Face family, with tokenisers of the toy languages."""

import io
import json

import sentencepiece
import tokenizers
import torch
import transformers
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES as M2M_CODES

from tests.toy import WORDS

SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
# How each family calls English, Spanish and German.
CODES = {
    "m2m100": ("en", "es", "de"),
    "nllb": ("eng_Latn", "spa_Latn", "deu_Latn"),
    "mbart50": ("en_XX", "es_XX", "de_DE"),
    "marian": ("en", "es"),
    "marian-tagged": ("en", "spa", "deu"),
    "bart": ("en", "es", "de"),
}
TRANSLATORS, MASKED = tuple(CODES), ("roberta", "xlm-roberta")
T5_KINDS = ("t5", "flan-t5", "mt5", "madlad")
CODES |= dict.fromkeys(T5_KINDS, ("en", "es", "de"))
T5_PREFIXES = {
    "translation_en_to_es": "translate English to Spanish: ",
    "translation_en_to_de": "into German: ",
}
# The spread of the weights. A loud model's output depends on its input, but it also magnifies
# the rounding to int8 so much that export may rightly refuse it.
LOUD, QUIET = 0.4, 0.1
_SIZES = {
    "d_model": 32,
    "encoder_layers": 2,
    "decoder_layers": 4,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 48,
    "decoder_ffn_dim": 64,
    "max_position_embeddings": 96,
}


def _text(*languages):
    rest = ["Жук жужжит над цветком.", "The quick brown fox, 0123456789 jumps?!"]
    return [" ".join(WORDS[language]) for language in languages or WORDS] * 5 + rest


def _sentencepiece(path, *languages, kind="unigram"):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(_text(*languages)),
        model_writer=model,
        model_type=kind,
        vocab_size=200,
        hard_vocab_limit=False,
        character_coverage=1.0,
        minloglevel=2,
    )
    path.write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(str(path))
    return [(processor.id_to_piece(i), processor.get_score(i)) for i in range(3, len(processor))]


def _bpe(splitting, size, alphabet=()):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = splitting
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=SPECIALS,
        initial_alphabet=list(alphabet),
        show_progress=False,
    )
    tokenizer.train_from_iterator(_text(), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return {"vocab": model["vocab"], "merges": list(map(tuple, model["merges"]))}


def _numbered(path, symbols):
    path.write_text(json.dumps({symbol: row for row, symbol in enumerate(dict.fromkeys(symbols))}))
    return str(path)


def _tokenizer(family, draft):
    if family in ("bart", "roberta"):
        splitting = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        return transformers.RobertaTokenizer(**_bpe(splitting, 400, splitting.alphabet()))
    if family == "nllb":
        return transformers.NllbTokenizer(**_bpe(tokenizers.pre_tokenizers.Metaspace(), 200))
    if family.startswith("marian"):
        pieces = _sentencepiece(draft / "source", "en") + _sentencepiece(
            draft / "target", "es", "de"
        )
        words, is_tagged = [piece for piece, _ in pieces], family == "marian-tagged"
        # The older models have the first order, and the newer the second.
        order = ["</s>", "<unk>", *words]
        if is_tagged:
            order = ["<unk>", "<s>", *words[:9], "</s>", *words[9:], ">>spa<<", ">>deu<<"]
        return transformers.MarianTokenizer(
            str(draft / "source"),
            str(draft / "target"),
            _numbered(draft / "vocab", [*order, "<pad>"]),
            source_lang="en",
            target_lang="mul" if is_tagged else "es",
        )
    pieces = _sentencepiece(draft / "pieces", kind="bpe" if family == "m2m100" else "unigram")
    if family == "m2m100":
        vocabulary = _numbered(draft / "vocab", SPECIALS + sorted(piece for piece, _ in pieces))
        tags = [f"__{code}__" for code in M2M_CODES["m2m100"]]
        return transformers.M2M100Tokenizer(
            vocabulary, str(draft / "pieces"), extra_special_tokens=tags
        )
    if family in T5_KINDS:
        return _t5_tokenizer(family, pieces)
    if family == "mbart50":
        return transformers.MBart50Tokenizer([("<unk>", 0), ("<s>", 0), ("</s>", 0), *pieces])
    return transformers.XLMRobertaTokenizer(
        [(s, 0.0) for s in SPECIALS] + pieces + [("<mask>", 0.0)]
    )


def _t5_tokenizer(family, pieces):
    words = ["▁translate", "▁English", "▁to", "▁Spanish", *":GS"]
    pieces = list((dict.fromkeys(words, -5.0) | dict(pieces)).items())
    if family == "madlad":
        first = [(each, 0.0) for each in ("<unk>", "<s>", "</s>", "<2de>", "<2en>", "<2es>")]
        return transformers.T5Tokenizer(first + pieces, pad_token="<s>", extra_ids=0)
    first = [(each, 0.0) for each in ("<pad>", "</s>", "<unk>")]
    last = [(f"<extra_id_{number}>", 0.0) for number in (2, 1, 0)]
    return transformers.T5Tokenizer(first + pieces + last, extra_ids=3)


def _t5(family, rows, changes):
    kind = transformers.T5ForConditionalGeneration
    kind = transformers.MT5ForConditionalGeneration if family == "mt5" else kind
    settings = {"d_model": 32, "d_ff": 48, "num_layers": 4, "num_decoder_layers": 4}
    settings |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 12}
    settings |= {"vocab_size": rows + 2, "decoder_start_token_id": 0, "num_heads": 4, "d_kv": 8}
    if family == "t5":
        search = {"num_beams": 4, "early_stopping": True, "max_length": 12}
        tasks = {task: {"prefix": text, **search} for task, text in T5_PREFIXES.items()}
        return kind(kind.config_class(**settings | {"task_specific_params": tasks} | changes))
    settings |= {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_heads": 3}
    if family == "madlad":
        settings |= {"vocab_size": rows, "pad_token_id": 1, "eos_token_id": 2, "d_kv": 16}
    model = kind(kind.config_class(**settings | changes))
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) * 0.2)
    return model


def _model(family, tokenizer, changes):
    rows = len(tokenizer)
    if family in T5_KINDS:
        return _t5(family, rows, changes)
    if family in MASKED:
        kind = transformers.RobertaForMaskedLM
        kind = kind if family == "roberta" else transformers.XLMRobertaForMaskedLM
        sizes = {"hidden_size": 32, "intermediate_size": 48, "max_position_embeddings": 66}
        settings = {**sizes, "num_hidden_layers": 4, "num_attention_heads": 2, "vocab_size": rows}
    elif family in ("m2m100", "nllb"):
        kind = transformers.M2M100ForConditionalGeneration
        rows = tokenizer.vocab_size + 100 if family == "m2m100" else rows
        settings = {**_SIZES, "vocab_size": rows + 2}  # the real ones have unused rows too
    elif family == "mbart50":
        kind = transformers.MBartForConditionalGeneration
        settings = {**_SIZES, "vocab_size": rows, "decoder_start_token_id": 2}
        settings |= {"scale_embedding": True, "activation_function": "relu"}
    elif family == "bart":
        kind, settings = transformers.BartForConditionalGeneration, {**_SIZES, "vocab_size": rows}
    else:
        kind, pad, eos = transformers.MarianMTModel, tokenizer.pad_token_id, tokenizer.eos_token_id
        settings = {**_SIZES, "vocab_size": rows, "scale_embedding": True}
        settings |= {"pad_token_id": pad, "decoder_start_token_id": pad, "eos_token_id": eos}
        settings |= {"forced_eos_token_id": eos, "activation_function": "swish"}
    return kind(kind.config_class(**settings | changes))


def build(family, folder, noise=LOUD, **changes):
    """Save a model of `family` in `folder`, with these `changes` to its configuration."""
    transformers.logging.disable_progress_bar()
    (draft := folder.with_suffix(".draft")).mkdir(parents=True)
    tokenizer = _tokenizer(family, draft)
    torch.manual_seed(0)
    model = _model(family, tokenizer, changes).eval()
    with torch.no_grad():  # so that no norm, bias or layer can go missing unnoticed
        for name, parameter in model.named_parameters():
            if parameter.requires_grad and not ("marian" in family and "positions" in name):
                spread = noise if parameter.dim() > 1 else 0.03
                parameter.add_(torch.randn_like(parameter) * spread)
        if family.startswith("marian"):
            model.final_logits_bias.normal_(std=0.3)
            model.get_input_embeddings().weight[tokenizer.pad_token_id] = 0
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
    return folder


def load(folder):
    """Open a folder as a program without fairseq-ext would."""
    is_masked = "roberta" in json.loads((folder / "config.json").read_text())["model_type"]
    kind = transformers.AutoModelForMaskedLM if is_masked else transformers.AutoModelForSeq2SeqLM
    return kind.from_pretrained(folder).eval(), transformers.AutoTokenizer.from_pretrained(folder)


class Reference:
    """A translation model in transformers alone, used as its family's documentation says."""

    def __init__(self, folder, family):
        self.model, self.tokenizer = load(folder)
        source, target = CODES[family][:2]
        self.prefix = f">>{target}<< " * (family == "marian-tagged")
        if family in T5_KINDS:
            self.prefix = "<2es> " if family == "madlad" else T5_PREFIXES["translation_en_to_es"]
        if family in ("m2m100", "nllb", "mbart50"):
            self.tokenizer.src_lang, self.tokenizer.tgt_lang = source, target
        self.opening = self.tokenizer(text_target="").input_ids[:-1]

    def ids(self, source):
        return self.tokenizer(self.prefix + source).input_ids

    @torch.no_grad()
    def scores(self, source, target, first=None):
        """Score each token of the target from the `first`, by default after the opening."""
        labels = self.tokenizer(text_target=target).input_ids
        previous = torch.tensor([[self.model.config.decoder_start_token_id, *labels[:-1]]])
        logits = self.model(torch.tensor([self.ids(source)]), decoder_input_ids=previous).logits[0]
        return logits.log_softmax(-1)[range(len(labels)), labels].tolist()[
            len(self.opening) if first is None else first :
        ]

    def greedy(self, source, limit):
        (output,) = self.model.generate(
            torch.tensor([self.ids(source)]),
            forced_bos_token_id=next(iter(self.opening), None),
            forced_eos_token_id=None,
            suppress_tokens=[self.tokenizer.pad_token_id],
            min_new_tokens=len(self.opening) + 1,
            max_new_tokens=len(self.opening) + limit,
        )
        return self.tokenizer.decode(output, skip_special_tokens=True).strip()
