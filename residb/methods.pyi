# Written by `make docs` from the options' dataclasses.
from collections.abc import Callable, Iterable
from os import PathLike
from typing import Any, Literal, overload

import polars as pl

from analysis.interventions.requests import Request
from analysis.look.seen import Seen

_Text = str | PathLike[str]

class _Sae:
    def import_(
        self, source: _Text, *, scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text |
        None = ..., model: _Text | None | Iterable[_Text] = ..., device: _Text | None = ..., dtype:
        Literal['float32', 'bfloat16'] = ..., bos: bool | None = ..., depth: int | None = ..., site:
        _Text | None = ..., centre: bool = ..., scale: float | None = ..., normalize:
        Literal['constant_norm_rescale', 'layer_norm'] | None = ..., k: int | None = ..., depths:
        int | None = ..., sites: _Text | None = ...
    ) -> pl.DataFrame:
        """Bring in a published SAE or transcoder, and measure it on the corpus."""
    def export(
        self, dictionary: _Text, folder: _Text
    ) -> pl.DataFrame:
        """Write an SAE or a transcoder as a SAELens folder."""
    def score(
        self, *, top: int | None = ..., spread: int | None = ..., bigram: Iterable[_Text] |
        Iterable[Iterable[_Text]] = ..., trigram: Iterable[_Text] | Iterable[Iterable[_Text]] = ...,
        feature: _Text | Iterable[_Text] = ..., supported: bool = ..., scheduler: _Text | None =
        ..., dry_run: bool = ..., corpus: _Text | None = ..., model: _Text | None | Iterable[_Text]
        = ..., device: _Text | None = ..., dtype: Literal['float32', 'bfloat16'] = ..., bos: bool |
        None = ..., depth: int | None = ..., site: _Text | None = ..., sae: _Text | Iterable[_Text]
        = ..., probes: _Text | None = ..., controls: _Text | Iterable[_Text] = ..., tokens: int |
        None = ..., variant: Literal['held-out', 'paper', 'reference'] = ..., seed: int = ...,
        depths: int | None = ..., sites: _Text | None = ..., seeds: int = ..., signal: _Text |
        Iterable[_Text] = ...
    ) -> pl.DataFrame:
        """Measure how well SAEs and their baselines cover and reconstruct a set of features."""
    def train(
        self, *, scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text | None = ...,
        model: _Text | None | Iterable[_Text] = ..., device: _Text | None = ..., dtype:
        Literal['float32', 'bfloat16'] = ..., bos: bool | None = ..., depths: int | Iterable[int] =
        ..., site: _Text | None = ..., transcode: bool = ..., architecture: Literal['standard',
        'gated', 'topk'] = ..., latents: int | None = ..., sparsity: float | Iterable[float] = ...,
        anneal: Literal['no', 'yes', 'both'] = ..., seeds: int | Iterable[int] = ..., tokens: int =
        ..., batch: int = ..., rate: float = ..., depth: int | Iterable[int] = ..., sites: _Text |
        None = ..., seed: int | Iterable[int] = ...
    ) -> pl.DataFrame:
        """Train SAEs or transcoders on one stream of activations."""
    @overload
    def __call__(
        self, name: Literal['import'], /, source: _Text, *, scheduler: _Text | None = ..., dry_run:
        bool = ..., corpus: _Text | None = ..., model: _Text | None | Iterable[_Text] = ..., device:
        _Text | None = ..., dtype: Literal['float32', 'bfloat16'] = ..., bos: bool | None = ...,
        depth: int | None = ..., site: _Text | None = ..., centre: bool = ..., scale: float | None =
        ..., normalize: Literal['constant_norm_rescale', 'layer_norm'] | None = ..., k: int | None =
        ..., depths: int | None = ..., sites: _Text | None = ...
    ) -> pl.DataFrame:
        """Bring in a published SAE or transcoder, and measure it on the corpus."""
    @overload
    def __call__(
        self, name: Literal['export'], /, dictionary: _Text, folder: _Text
    ) -> pl.DataFrame:
        """Write an SAE or a transcoder as a SAELens folder."""
    @overload
    def __call__(
        self, name: Literal['score'], /, *, top: int | None = ..., spread: int | None = ..., bigram:
        Iterable[_Text] | Iterable[Iterable[_Text]] = ..., trigram: Iterable[_Text] |
        Iterable[Iterable[_Text]] = ..., feature: _Text | Iterable[_Text] = ..., supported: bool =
        ..., scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text | None = ..., model:
        _Text | None | Iterable[_Text] = ..., device: _Text | None = ..., dtype: Literal['float32',
        'bfloat16'] = ..., bos: bool | None = ..., depth: int | None = ..., site: _Text | None =
        ..., sae: _Text | Iterable[_Text] = ..., probes: _Text | None = ..., controls: _Text |
        Iterable[_Text] = ..., tokens: int | None = ..., variant: Literal['held-out', 'paper',
        'reference'] = ..., seed: int = ..., depths: int | None = ..., sites: _Text | None = ...,
        seeds: int = ..., signal: _Text | Iterable[_Text] = ...
    ) -> pl.DataFrame:
        """Measure how well SAEs and their baselines cover and reconstruct a set of features."""
    @overload
    def __call__(
        self, name: Literal['train'], /, *, scheduler: _Text | None = ..., dry_run: bool = ...,
        corpus: _Text | None = ..., model: _Text | None | Iterable[_Text] = ..., device: _Text |
        None = ..., dtype: Literal['float32', 'bfloat16'] = ..., bos: bool | None = ..., depths: int
        | Iterable[int] = ..., site: _Text | None = ..., transcode: bool = ..., architecture:
        Literal['standard', 'gated', 'topk'] = ..., latents: int | None = ..., sparsity: float |
        Iterable[float] = ..., anneal: Literal['no', 'yes', 'both'] = ..., seeds: int |
        Iterable[int] = ..., tokens: int = ..., batch: int = ..., rate: float = ..., depth: int |
        Iterable[int] = ..., sites: _Text | None = ..., seed: int | Iterable[int] = ...
    ) -> pl.DataFrame:
        """Train SAEs or transcoders on one stream of activations."""

class _Usage:
    def steer(
        self, prompt: _Text, *, scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text |
        None = ..., model: _Text | None | Iterable[_Text] = ..., device: _Text | None = ..., dtype:
        Literal['float32', 'bfloat16'] = ..., bos: bool | None = ..., bigram: Iterable[_Text] | None
        = ..., feature: _Text | None = ..., depth: int = ..., erase: bool = ..., norm: float | None
        = ..., to: float | None = ..., everywhere: bool = ..., run: _Text | None = ...,
        chat_template: bool = ..., special_tokens: bool = ..., k: int = ..., generate: int | None =
        ..., temperature: float = ..., seed: int = ..., depths: int = ..., seeds: int = ..., norms:
        float | None = ..., signal: _Text | None = ...
    ) -> pl.DataFrame:
        """Show the next tokens of a prompt, or continue it, with and without an edit."""
    def ablation(
        self, *signals: _Text | Iterable[_Text], scheduler: _Text | None = ..., dry_run: bool = ...,
        corpus: _Text | None = ..., model: _Text | None | Iterable[_Text] = ..., device: _Text |
        None = ..., dtype: Literal['float32', 'bfloat16'] = ..., bos: bool | None = ..., split:
        Literal['train', 'validation', 'test', 'all'] = ..., tokens: int | None = ..., sql: _Text |
        None = ..., seed: int = ..., probes: _Text | None = ..., to: _Text | float | int = ...,
        together: bool = ..., randoms: int = ..., seeds: int = ...
    ) -> pl.DataFrame:
        """Set a head, neuron, latent or direction in the corpus. What does that cost in loss?"""
    def addition(
        self, *, top: int | None = ..., spread: int | None = ..., bigram: Iterable[_Text] |
        Iterable[Iterable[_Text]] = ..., trigram: Iterable[_Text] | Iterable[Iterable[_Text]] = ...,
        feature: _Text | Iterable[_Text] = ..., supported: bool = ..., scheduler: _Text | None =
        ..., dry_run: bool = ..., corpus: _Text | None = ..., model: _Text | None | Iterable[_Text]
        = ..., device: _Text | None = ..., dtype: Literal['float32', 'bfloat16'] = ..., bos: bool |
        None = ..., seed: int = ..., depth: int = ..., negatives: Literal['matched',
        'half-adversarial', 'mined'] = ..., probes: _Text | None = ..., advantage: _Text | None =
        ..., targets: Literal['consequent', 'empirical'] = ..., target: _Text | None = ..., windows:
        int = ..., norms: float | Iterable[float] = ..., sweep: bool = ..., vectors: _Text |
        Iterable[_Text] = ..., pairs: _Text | None = ..., randoms: int = ..., depths: int = ...,
        seeds: int = ..., norm: float | Iterable[float] = ..., signal: _Text | Iterable[_Text] = ...
    ) -> pl.DataFrame:
        """Add a feature's direction where it is absent. Does what follows it get likelier?"""
    def erasure(
        self, *, top: int | None = ..., spread: int | None = ..., bigram: Iterable[_Text] |
        Iterable[Iterable[_Text]] = ..., trigram: Iterable[_Text] | Iterable[Iterable[_Text]] = ...,
        feature: _Text | Iterable[_Text] = ..., supported: bool = ..., scheduler: _Text | None =
        ..., dry_run: bool = ..., corpus: _Text | None = ..., model: _Text | None | Iterable[_Text]
        = ..., device: _Text | None = ..., dtype: Literal['float32', 'bfloat16'] = ..., bos: bool |
        None = ..., seed: int = ..., depth: int = ..., positives: int = ..., retrain_rows: int =
        ..., context: Literal['document', 'window'] = ..., curve: bool = ..., depths: int = ...,
        seeds: int = ..., signal: _Text | Iterable[_Text] = ...
    ) -> pl.DataFrame:
        """Remove what a linear probe could see of a feature. What does a new probe still find?"""
    def lens(
        self, *, top: int | None = ..., spread: int | None = ..., bigram: Iterable[_Text] |
        Iterable[Iterable[_Text]] = ..., trigram: Iterable[_Text] | Iterable[Iterable[_Text]] = ...,
        feature: _Text | Iterable[_Text] = ..., supported: bool = ..., scheduler: _Text | None =
        ..., dry_run: bool = ..., corpus: _Text | None = ..., model: _Text | None | Iterable[_Text]
        = ..., device: _Text | None = ..., dtype: Literal['float32', 'bfloat16'] = ..., bos: bool |
        None = ..., seed: int = ..., depth: int = ..., negatives: Literal['matched',
        'half-adversarial', 'mined'] = ..., probes: _Text | None = ..., advantage: _Text | None =
        ..., targets: Literal['consequent', 'empirical'] = ..., target: _Text | None = ..., windows:
        int = ..., level: Literal['max', 'mean'] = ..., lens: _Text | None = ..., lens_tokens: int =
        ..., lens_steps: int = ..., later: int | None = ..., depths: int = ..., seeds: int = ...,
        signal: _Text | Iterable[_Text] = ...
    ) -> pl.DataFrame:
        """Switch a feature on where it is absent. Do early predictions become those of positives?"""
    def loss(
        self, *, top: int | None = ..., spread: int | None = ..., bigram: Iterable[_Text] |
        Iterable[Iterable[_Text]] = ..., trigram: Iterable[_Text] | Iterable[Iterable[_Text]] = ...,
        feature: _Text | Iterable[_Text] = ..., supported: bool = ..., scheduler: _Text | None =
        ..., dry_run: bool = ..., corpus: _Text | None = ..., model: _Text | None | Iterable[_Text]
        = ..., device: _Text | None = ..., dtype: Literal['float32', 'bfloat16'] = ..., bos: bool |
        None = ..., seed: int = ..., positives: int = ..., retrain_rows: int = ..., context:
        Literal['document', 'window'] = ..., depths: int | Iterable[int] = ..., tokens: int = ...,
        randoms: int = ..., depth: int | Iterable[int] = ..., seeds: int = ..., signal: _Text |
        Iterable[_Text] = ...
    ) -> pl.DataFrame:
        """Erase a feature everywhere. How much worse does the model predict test text?"""
    def pairs(
        self, *, top: int | None = ..., spread: int | None = ..., bigram: Iterable[_Text] |
        Iterable[Iterable[_Text]] = ..., trigram: Iterable[_Text] | Iterable[Iterable[_Text]] = ...,
        feature: _Text | Iterable[_Text] = ..., supported: bool = ..., scheduler: _Text | None =
        ..., dry_run: bool = ..., corpus: _Text | None = ..., model: _Text | None | Iterable[_Text]
        = ..., device: _Text | None = ..., dtype: Literal['float32', 'bfloat16'] = ..., bos: bool |
        None = ..., contexts: int = ..., context_tokens: int = ..., references: int = ..., seed: int
        = ..., depth: int = ..., windows: int = ..., depths: int = ..., seeds: int = ..., signal:
        _Text | Iterable[_Text] = ...
    ) -> pl.DataFrame:
        """Subtract each bigram's own code where it occurs in test text. Does the next token suffer?"""
    def recovery(
        self, *, top: int | None = ..., spread: int | None = ..., bigram: Iterable[_Text] |
        Iterable[Iterable[_Text]] = ..., trigram: Iterable[_Text] | Iterable[Iterable[_Text]] = ...,
        feature: _Text | Iterable[_Text] = ..., supported: bool = ..., scheduler: _Text | None =
        ..., dry_run: bool = ..., corpus: _Text | None = ..., model: _Text | None | Iterable[_Text]
        = ..., device: _Text | None = ..., dtype: Literal['float32', 'bfloat16'] = ..., bos: bool |
        None = ..., seed: int = ..., depth: int = ..., positives: int = ..., retrain_rows: int =
        ..., context: Literal['document', 'window'] = ..., tokens: int = ..., later: int | None =
        ..., depths: int = ..., seeds: int = ..., signal: _Text | Iterable[_Text] = ...
    ) -> pl.DataFrame:
        """Erase a feature at one depth. Do later blocks make it readable again?"""
    @overload
    def __call__(
        self, name: Literal['steer'], /, prompt: _Text, *, scheduler: _Text | None = ..., dry_run:
        bool = ..., corpus: _Text | None = ..., model: _Text | None | Iterable[_Text] = ..., device:
        _Text | None = ..., dtype: Literal['float32', 'bfloat16'] = ..., bos: bool | None = ...,
        bigram: Iterable[_Text] | None = ..., feature: _Text | None = ..., depth: int = ..., erase:
        bool = ..., norm: float | None = ..., to: float | None = ..., everywhere: bool = ..., run:
        _Text | None = ..., chat_template: bool = ..., special_tokens: bool = ..., k: int = ...,
        generate: int | None = ..., temperature: float = ..., seed: int = ..., depths: int = ...,
        seeds: int = ..., norms: float | None = ..., signal: _Text | None = ...
    ) -> pl.DataFrame:
        """Show the next tokens of a prompt, or continue it, with and without an edit."""
    @overload
    def __call__(
        self, name: Literal['ablation'], /, *signals: _Text | Iterable[_Text], scheduler: _Text |
        None = ..., dry_run: bool = ..., corpus: _Text | None = ..., model: _Text | None |
        Iterable[_Text] = ..., device: _Text | None = ..., dtype: Literal['float32', 'bfloat16'] =
        ..., bos: bool | None = ..., split: Literal['train', 'validation', 'test', 'all'] = ...,
        tokens: int | None = ..., sql: _Text | None = ..., seed: int = ..., probes: _Text | None =
        ..., to: _Text | float | int = ..., together: bool = ..., randoms: int = ..., seeds: int =
        ...
    ) -> pl.DataFrame:
        """Set a head, neuron, latent or direction in the corpus. What does that cost in loss?"""
    @overload
    def __call__(
        self, name: Literal['addition'], /, *, top: int | None = ..., spread: int | None = ...,
        bigram: Iterable[_Text] | Iterable[Iterable[_Text]] = ..., trigram: Iterable[_Text] |
        Iterable[Iterable[_Text]] = ..., feature: _Text | Iterable[_Text] = ..., supported: bool =
        ..., scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text | None = ..., model:
        _Text | None | Iterable[_Text] = ..., device: _Text | None = ..., dtype: Literal['float32',
        'bfloat16'] = ..., bos: bool | None = ..., seed: int = ..., depth: int = ..., negatives:
        Literal['matched', 'half-adversarial', 'mined'] = ..., probes: _Text | None = ...,
        advantage: _Text | None = ..., targets: Literal['consequent', 'empirical'] = ..., target:
        _Text | None = ..., windows: int = ..., norms: float | Iterable[float] = ..., sweep: bool =
        ..., vectors: _Text | Iterable[_Text] = ..., pairs: _Text | None = ..., randoms: int = ...,
        depths: int = ..., seeds: int = ..., norm: float | Iterable[float] = ..., signal: _Text |
        Iterable[_Text] = ...
    ) -> pl.DataFrame:
        """Add a feature's direction where it is absent. Does what follows it get likelier?"""
    @overload
    def __call__(
        self, name: Literal['erasure'], /, *, top: int | None = ..., spread: int | None = ...,
        bigram: Iterable[_Text] | Iterable[Iterable[_Text]] = ..., trigram: Iterable[_Text] |
        Iterable[Iterable[_Text]] = ..., feature: _Text | Iterable[_Text] = ..., supported: bool =
        ..., scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text | None = ..., model:
        _Text | None | Iterable[_Text] = ..., device: _Text | None = ..., dtype: Literal['float32',
        'bfloat16'] = ..., bos: bool | None = ..., seed: int = ..., depth: int = ..., positives: int
        = ..., retrain_rows: int = ..., context: Literal['document', 'window'] = ..., curve: bool =
        ..., depths: int = ..., seeds: int = ..., signal: _Text | Iterable[_Text] = ...
    ) -> pl.DataFrame:
        """Remove what a linear probe could see of a feature. What does a new probe still find?"""
    @overload
    def __call__(
        self, name: Literal['lens'], /, *, top: int | None = ..., spread: int | None = ..., bigram:
        Iterable[_Text] | Iterable[Iterable[_Text]] = ..., trigram: Iterable[_Text] |
        Iterable[Iterable[_Text]] = ..., feature: _Text | Iterable[_Text] = ..., supported: bool =
        ..., scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text | None = ..., model:
        _Text | None | Iterable[_Text] = ..., device: _Text | None = ..., dtype: Literal['float32',
        'bfloat16'] = ..., bos: bool | None = ..., seed: int = ..., depth: int = ..., negatives:
        Literal['matched', 'half-adversarial', 'mined'] = ..., probes: _Text | None = ...,
        advantage: _Text | None = ..., targets: Literal['consequent', 'empirical'] = ..., target:
        _Text | None = ..., windows: int = ..., level: Literal['max', 'mean'] = ..., lens: _Text |
        None = ..., lens_tokens: int = ..., lens_steps: int = ..., later: int | None = ..., depths:
        int = ..., seeds: int = ..., signal: _Text | Iterable[_Text] = ...
    ) -> pl.DataFrame:
        """Switch a feature on where it is absent. Do early predictions become those of positives?"""
    @overload
    def __call__(
        self, name: Literal['loss'], /, *, top: int | None = ..., spread: int | None = ..., bigram:
        Iterable[_Text] | Iterable[Iterable[_Text]] = ..., trigram: Iterable[_Text] |
        Iterable[Iterable[_Text]] = ..., feature: _Text | Iterable[_Text] = ..., supported: bool =
        ..., scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text | None = ..., model:
        _Text | None | Iterable[_Text] = ..., device: _Text | None = ..., dtype: Literal['float32',
        'bfloat16'] = ..., bos: bool | None = ..., seed: int = ..., positives: int = ...,
        retrain_rows: int = ..., context: Literal['document', 'window'] = ..., depths: int |
        Iterable[int] = ..., tokens: int = ..., randoms: int = ..., depth: int | Iterable[int] =
        ..., seeds: int = ..., signal: _Text | Iterable[_Text] = ...
    ) -> pl.DataFrame:
        """Erase a feature everywhere. How much worse does the model predict test text?"""
    @overload
    def __call__(
        self, name: Literal['pairs'], /, *, top: int | None = ..., spread: int | None = ..., bigram:
        Iterable[_Text] | Iterable[Iterable[_Text]] = ..., trigram: Iterable[_Text] |
        Iterable[Iterable[_Text]] = ..., feature: _Text | Iterable[_Text] = ..., supported: bool =
        ..., scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text | None = ..., model:
        _Text | None | Iterable[_Text] = ..., device: _Text | None = ..., dtype: Literal['float32',
        'bfloat16'] = ..., bos: bool | None = ..., contexts: int = ..., context_tokens: int = ...,
        references: int = ..., seed: int = ..., depth: int = ..., windows: int = ..., depths: int =
        ..., seeds: int = ..., signal: _Text | Iterable[_Text] = ...
    ) -> pl.DataFrame:
        """Subtract each bigram's own code where it occurs in test text. Does the next token suffer?"""
    @overload
    def __call__(
        self, name: Literal['recovery'], /, *, top: int | None = ..., spread: int | None = ...,
        bigram: Iterable[_Text] | Iterable[Iterable[_Text]] = ..., trigram: Iterable[_Text] |
        Iterable[Iterable[_Text]] = ..., feature: _Text | Iterable[_Text] = ..., supported: bool =
        ..., scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text | None = ..., model:
        _Text | None | Iterable[_Text] = ..., device: _Text | None = ..., dtype: Literal['float32',
        'bfloat16'] = ..., bos: bool | None = ..., seed: int = ..., depth: int = ..., positives: int
        = ..., retrain_rows: int = ..., context: Literal['document', 'window'] = ..., tokens: int =
        ..., later: int | None = ..., depths: int = ..., seeds: int = ..., signal: _Text |
        Iterable[_Text] = ...
    ) -> pl.DataFrame:
        """Erase a feature at one depth. Do later blocks make it readable again?"""
    @overload
    def __call__(
        self, *, top: int | None = ..., spread: int | None = ..., bigram: Iterable[_Text] |
        Iterable[Iterable[_Text]] = ..., trigram: Iterable[_Text] | Iterable[Iterable[_Text]] = ...,
        feature: _Text | Iterable[_Text] = ..., supported: bool = ..., scheduler: _Text | None =
        ..., dry_run: bool = ..., corpus: _Text | None = ..., model: _Text | None | Iterable[_Text]
        = ..., device: _Text | None = ..., dtype: Literal['float32', 'bfloat16'] = ..., bos: bool |
        None = ..., seed: int = ..., depth: int = ..., depths: int = ..., seeds: int = ..., signal:
        _Text | Iterable[_Text] = ...
    ) -> pl.DataFrame:
        """Does the model use the directions that probes find? Causal experiments."""

class Methods:
    def ingest(
        self, *sources: Any | Iterable[Any], encoding: _Text = ..., input_format: Literal['jsonl',
        'json', 'csv', 'tsv', 'xlsx', 'parquet', 'arrow', 'conllu', 'conll', 'text'] | None = ...,
        no_header: bool = ..., skip_lines: int = ..., sheet: _Text | None = ..., records: _Text |
        None = ..., quotes: Literal['csv', 'text'] | None = ..., scheduler: _Text | None = ...,
        dry_run: bool = ..., corpus: _Text | None = ..., sql: _Text | None = ..., model: _Text |
        None | Iterable[_Text] = ..., length: int | None = ..., cut: Literal['chunks', 'head'] =
        ..., min_length: int = ..., max_documents: int | None = ..., text_column: _Text | None =
        ..., reply: _Text | Iterable[_Text] = ..., template: _Text | None = ..., spans: _Text |
        Iterable[_Text] = ..., chat_template: bool = ..., special_tokens: bool | None = ...,
        tokens_column: _Text | None = ..., words_column: _Text | None = ..., pad_token: int | None =
        ..., answer: _Text | None = ..., foil: _Text | None = ..., choices: _Text | Iterable[_Text]
        = ..., answer_as: Literal['text', 'letter', 'index', 'number', 'label'] | None = ...,
        score_letters: bool = ..., whole_numbers: bool | None = ..., counterfactual: _Text | None =
        ..., counterfactual_template: _Text | None = ..., answer_ids: bool = ..., no_prompt: bool =
        ..., separator: _Text | None = ..., group_by: _Text | None = ..., game: Literal['othello',
        'chess'] | None = ..., reference_labels: bool = ..., skip_bad: bool = ...
    ) -> pl.DataFrame:
        """Tokenize documents or games into a corpus."""
    def count(
        self, *, scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text | None = ...
    ) -> pl.DataFrame:
        """Count unigrams, bigrams and trigrams, and fit a power law to each."""
    def define(
        self, name: _Text, *, scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text |
        None = ..., encoding: _Text = ..., input_format: Literal['jsonl', 'json', 'csv', 'tsv',
        'xlsx', 'parquet', 'arrow', 'conllu', 'conll', 'text'] | None = ..., no_header: bool = ...,
        skip_lines: int = ..., sheet: _Text | None = ..., records: _Text | None = ..., quotes:
        Literal['csv', 'text'] | None = ..., sql: _Text | None = ..., labels: _Text | None = ...
    ) -> pl.DataFrame:
        """Define a feature by the positions where it is present."""
    def games(
        self, out: _Text, *, count: int = ..., seed: int = ..., seeds: int = ...
    ) -> None:
        """Write random legal games of Othello, one a line."""
    def train(
        self, folder: _Text, *, scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text |
        None = ..., layers: int = ..., width: int = ..., heads: int = ..., mlp_width: int | None =
        ..., epochs: int = ..., games: int | None = ..., targets: Literal['played', 'legal'] = ...,
        turn_heads: bool = ..., optimizer: Literal['muon', 'adam'] = ..., rate: float | None = ...,
        batch: int = ..., seed: int = ..., dtype: Literal['float32', 'bfloat16'] = ..., device:
        _Text | None = ..., seeds: int = ...
    ) -> pl.DataFrame:
        """Train a small GPT on a corpus of games, and check its moves."""
    def legal(
        self, *, scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text | None = ...,
        model: _Text | None | Iterable[_Text] = ..., device: _Text | None = ..., dtype:
        Literal['float32', 'bfloat16'] = ..., bos: bool | None = ..., games: int | None = ...
    ) -> pl.DataFrame:
        """Measure how often a game model's likeliest move is legal."""
    def demo(
        self, *sources: Any | Iterable[Any], out: _Text = ...
    ) -> pl.DataFrame:
        """Follow a subject's number through the model, study bigrams, and write a report."""
    def views(
        self
    ) -> pl.DataFrame:
        """List the views."""
    def describe(
        self, view: _Text
    ) -> pl.DataFrame:
        """Explain a view's columns."""
    def export(
        self, query: _Text | None, out: _Text, *, min_positives: int = ..., min_documents: int =
        ..., file: _Text | None = ..., encoding: _Text = ..., param: _Text | Iterable[_Text] = ...,
        run: _Text | None = ...
    ) -> None:
        """Save the directions or activations that a query selects, as one matrix."""
    def info(
        self
    ) -> pl.DataFrame:
        """Show what the store holds, and what to run next."""
    def runs(
        self, *, out: _Text | None = ...
    ) -> pl.DataFrame:
        """List the runs, with their inputs, their sizes and the commands that asked for them."""
    def rm(
        self, *runs: _Text | Iterable[_Text], yes: bool = ...
    ) -> pl.DataFrame:
        """Remove runs. It asks before removing others that stand on them."""
    def gc(
        self
    ) -> pl.DataFrame:
        """Clear what killed runs left. They then start afresh instead of resuming."""
    def verify(
        self
    ) -> pl.DataFrame:
        """List missing, truncated and altered files. The exit status is 1 if there are any."""
    def serve(
        self, *, model: _Text | None | Iterable[_Text] = ..., device: _Text | None = ..., dtype:
        Literal['float32', 'bfloat16'] = ..., bos: bool | None = ..., versus_model: _Text | None =
        ..., port: int | None = ..., no_browser: bool = ...
    ) -> None:
        """Open the workbench in a browser, and keep the model loaded for your shell."""
    def probe(
        self, *, top: int | None = ..., spread: int | None = ..., bigram: Iterable[_Text] |
        Iterable[Iterable[_Text]] = ..., trigram: Iterable[_Text] | Iterable[Iterable[_Text]] = ...,
        feature: _Text | Iterable[_Text] = ..., supported: bool = ..., scheduler: _Text | None =
        ..., dry_run: bool = ..., corpus: _Text | None = ..., model: _Text | None | Iterable[_Text]
        = ..., device: _Text | None = ..., dtype: Literal['float32', 'bfloat16'] = ..., bos: bool |
        None = ..., positives: int = ..., heldout: int = ..., min_train: int = ..., test_tokens: int
        = ..., validation_tokens: int = ..., pool_tokens: int = ..., seed: int = ..., depths: int |
        Iterable[int] = ..., sites: _Text | Iterable[_Text] = ..., negatives: Literal['matched',
        'half-adversarial', 'mined'] = ..., context: Literal['document', 'window'] | None = ...,
        controls: _Text | Iterable[_Text] = ..., neighbours: int = ..., theta: float = ..., mine:
        int = ..., storage: Literal['float16', 'float32'] = ..., depth: int | Iterable[int] = ...,
        site: _Text | Iterable[_Text] = ..., seeds: int = ..., signal: _Text | Iterable[_Text] = ...
    ) -> pl.DataFrame:
        """Capture activations, then fit and score a linear probe for each feature."""
    def superposition(
        self, *, min_positives: int = ..., min_documents: int = ..., metric: Literal['f1', 'auc_pr']
        = ..., threshold: float = ...
    ) -> pl.DataFrame:
        """Show how many features are read out, against the dimension d and the controls."""
    def behaviour(
        self, *, ablate: _Text | Iterable[_Text] = ..., to: _Text | float | int | None = ..., noise:
        _Text | None = ..., edits: Request | Iterable[Request] = ..., probes: _Text | None = ...,
        keep: _Text | Iterable[_Text] = ..., add: _Text | Iterable[_Text] = ..., norms: float |
        Literal['own'] | Iterable[float | Literal['own']] = ..., erase: _Text | Iterable[_Text] =
        ..., knockout: _Text | Iterable[_Text] = ..., keys: _Text | None = ..., at: _Text | None =
        ..., each: bool = ..., name: _Text | None = ..., metric: _Text | Callable | Iterable[_Text |
        Callable] = ..., versus_model: _Text | None = ..., scheduler: _Text | None = ..., dry_run:
        bool = ..., corpus: _Text | None = ..., model: _Text | None | Iterable[_Text] = ..., device:
        _Text | None = ..., dtype: Literal['float32', 'bfloat16'] = ..., bos: bool | None = ...,
        split: Literal['train', 'validation', 'test', 'all'] = ..., tokens: int | None = ..., sql:
        _Text | None = ..., seed: int = ..., group_by: _Text | None = ..., randoms: int = ...,
        controls: _Text | Iterable[_Text] = ..., counts: _Text | None = ..., seeds: int = ..., norm:
        float | Literal['own'] | Iterable[float | Literal['own']] = ...
    ) -> pl.DataFrame:
        """Measure what the model does on a task or on any text, and what an edit does to that."""
    def chart(
        self, name: _Text | None = ..., *, min_positives: int = ..., min_documents: int = ..., out:
        _Text | None = ..., title: _Text | None = ..., list: bool = ..., corpus: _Text | None = ...,
        model: _Text | None | Iterable[_Text] = ..., depth: int | None = ..., run: _Text | None =
        ..., text: _Text | None = ..., feature: _Text | None = ..., sql: _Text | None = ..., x:
        _Text | None = ..., y: _Text | None = ..., color: _Text | None = ..., mark: Literal['point',
        'line', 'bar', 'heatmap'] | None = ..., low: _Text | None = ..., high: _Text | None = ...,
        depths: int | None = ..., signal: _Text | None = ...
    ) -> Any:
        """Draw a view, or a query of your own."""
    def circuit(
        self, *, metric: _Text | Callable | Iterable[_Text | Callable] = ..., versus_model: _Text |
        None = ..., scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text | None = ...,
        model: _Text | None | Iterable[_Text] = ..., device: _Text | None = ..., dtype:
        Literal['float32', 'bfloat16'] = ..., bos: bool | None = ..., split: Literal['train',
        'validation', 'test', 'all'] = ..., tokens: int | None = ..., sql: _Text | None = ..., seed:
        int = ..., group_by: _Text | None = ..., held_out: float = ..., split_column: _Text | None =
        ..., level: Literal['nodes', 'edges', 'neurons', 'latents'] = ..., sae: _Text |
        Iterable[_Text] = ..., sizes: int | Iterable[int] = ..., method: Literal['integrated',
        'attribution', 'relevance'] = ..., ranking: Literal['absolute', 'signed'] = ..., steps: int
        = ..., check: int = ..., randoms: int = ..., seeds: int = ...
    ) -> pl.DataFrame:
        """Find the few parts that do a task alone, and test them on other prompts."""
    def patch(
        self, *, ablate: _Text | Iterable[_Text] = ..., to: _Text | float | int | None = ..., noise:
        _Text | None = ..., edits: Request | Iterable[Request] = ..., probes: _Text | None = ...,
        metric: _Text | Callable | Iterable[_Text | Callable] = ..., versus_model: _Text | None =
        ..., scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text | None = ..., model:
        _Text | None | Iterable[_Text] = ..., device: _Text | None = ..., dtype: Literal['float32',
        'bfloat16'] = ..., bos: bool | None = ..., split: Literal['train', 'validation', 'test',
        'all'] = ..., tokens: int | None = ..., sql: _Text | None = ..., seed: int = ..., group_by:
        _Text | None = ..., over: _Text | Iterable[_Text] = ..., sae: _Text | Iterable[_Text] = ...,
        by: Literal['position', 'span'] | None = ..., at: _Text | None = ..., window: int = ...,
        into: _Text | Iterable[_Text] = ..., through: Literal['mlps'] | None = ..., method:
        Literal['exact', 'attribution', 'integrated', 'relevance', 'direct'] | None = ...,
        direction: Literal['corrupt', 'restore'] = ..., steps: int = ..., check: int = ..., seeds:
        int = ...
    ) -> pl.DataFrame:
        """Find the heads, MLPs, neurons or latents that carry a task, by patching each in turn."""
    def diff(
        self, versus_model: _Text, *, scheduler: _Text | None = ..., dry_run: bool = ..., corpus:
        _Text | None = ..., model: _Text | None | Iterable[_Text] = ..., device: _Text | None = ...,
        dtype: Literal['float32', 'bfloat16'] = ..., bos: bool | None = ..., split: Literal['train',
        'validation', 'test', 'all'] = ..., tokens: int | None = ..., sql: _Text | None = ..., seed:
        int = ..., group_by: _Text | None = ..., randoms: int = ..., seeds: int = ...
    ) -> pl.DataFrame:
        """Ask what another model, such as a fine-tune, has changed on any corpus."""
    def mean(
        self, name: _Text, *, versus_model: _Text | None = ..., scheduler: _Text | None = ...,
        dry_run: bool = ..., corpus: _Text | None = ..., model: _Text | None | Iterable[_Text] =
        ..., device: _Text | None = ..., dtype: Literal['float32', 'bfloat16'] = ..., bos: bool |
        None = ..., split: Literal['train', 'validation', 'test', 'all'] = ..., tokens: int | None =
        ..., sql: _Text | None = ..., seed: int = ..., group_by: _Text | None = ..., of: _Text |
        Iterable[_Text] = ..., at: _Text | None = ..., less: _Text | None = ..., seeds: int = ...
    ) -> pl.DataFrame:
        """Store a mean activation as a vector, for steering or as a function vector."""
    sae: _Sae
    def generate(
        self, *, ablate: _Text | Iterable[_Text] = ..., to: _Text | float | int | None = ..., noise:
        _Text | None = ..., edits: Request | Iterable[Request] = ..., probes: _Text | None = ...,
        keep: _Text | Iterable[_Text] = ..., add: _Text | Iterable[_Text] = ..., norms: float |
        Literal['own'] | Iterable[float | Literal['own']] = ..., erase: _Text | Iterable[_Text] =
        ..., knockout: _Text | Iterable[_Text] = ..., keys: _Text | None = ..., at: _Text | None =
        ..., each: bool = ..., name: _Text | None = ..., versus_prompt: _Text | None = ...,
        scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text | None = ..., model: _Text
        | None | Iterable[_Text] = ..., device: _Text | None = ..., dtype: Literal['float32',
        'bfloat16'] = ..., bos: bool | None = ..., split: Literal['train', 'validation', 'test',
        'all'] = ..., tokens: int | None = ..., sql: _Text | None = ..., seed: int = ..., group_by:
        _Text | None = ..., new_tokens: int = ..., samples: int = ..., temperature: float = ...,
        top_p: float = ..., judge: _Text | Callable | None = ..., randoms: int = ..., seeds: int =
        ..., norm: float | Literal['own'] | Iterable[float | Literal['own']] = ...
    ) -> pl.DataFrame:
        """Continue each prompt or conversation: intact, under an edit, and under random edits."""
    def steering(
        self, direction: _Text, *, versus_prompt: _Text | None = ..., metric: _Text | Callable |
        Iterable[_Text | Callable] = ..., scheduler: _Text | None = ..., dry_run: bool = ...,
        corpus: _Text | None = ..., model: _Text | None | Iterable[_Text] = ..., device: _Text |
        None = ..., dtype: Literal['float32', 'bfloat16'] = ..., bos: bool | None = ..., split:
        Literal['train', 'validation', 'test', 'all'] = ..., tokens: int | None = ..., sql: _Text |
        None = ..., seed: int = ..., group_by: _Text | None = ..., held_out: float = ...,
        split_column: _Text | None = ..., neutral: _Text, max_kl: float = ..., norms: float |
        Iterable[float] = ..., at: _Text | None = ..., neutral_tokens: int = ..., randoms: int =
        ..., probes: _Text | None = ..., seeds: int = ..., norm: float | Iterable[float] = ...
    ) -> pl.DataFrame:
        """Choose the depth and the norm at which adding a direction does most, within a budget."""
    def advantage(
        self, *, top: int | None = ..., spread: int | None = ..., bigram: Iterable[_Text] |
        Iterable[Iterable[_Text]] = ..., trigram: Iterable[_Text] | Iterable[Iterable[_Text]] = ...,
        feature: _Text | Iterable[_Text] = ..., supported: bool = ..., scheduler: _Text | None =
        ..., dry_run: bool = ..., corpus: _Text | None = ..., model: _Text | None | Iterable[_Text]
        = ..., device: _Text | None = ..., dtype: Literal['float32', 'bfloat16'] = ..., bos: bool |
        None = ..., gamma: float = ..., k: int = ..., signal: _Text | Iterable[_Text] = ...
    ) -> pl.DataFrame:
        """Measure what each bigram tells of the next token, and find its consequents."""
    def geometry(
        self, *, corpus: _Text | None = ..., model: _Text | None | Iterable[_Text] = ..., depth: int
        | None = ..., site: _Text | None = ..., negatives: Literal['matched', 'half-adversarial',
        'mined'] | None = ..., context: Literal['document', 'window'] | None = ..., run: _Text |
        None = ..., scheduler: _Text | None = ..., dry_run: bool = ..., neighbours: int = ...,
        equal_positives: int = ..., seed: int = ..., depths: int | None = ..., sites: _Text | None =
        ..., seeds: int = ...
    ) -> pl.DataFrame:
        """Compute cosines and dimensionalities for each site's widest set of probes, and pair codes."""
    def similar(
        self, *texts: _Text | Iterable[_Text], corpus: _Text | None = ..., model: _Text | None |
        Iterable[_Text] = ..., depth: int | None = ..., site: _Text | None = ..., negatives:
        Literal['matched', 'half-adversarial', 'mined'] | None = ..., context: Literal['document',
        'window'] | None = ..., run: _Text | None = ..., ids: Iterable[int] | None = ..., feature:
        _Text | None = ..., k: int = ..., by: Literal['embedding', 'direction', 'latent', 'pair'] =
        ..., sae: _Text | None = ..., at: Iterable[int] | None = ..., depths: int | None = ...,
        sites: _Text | None = ..., signal: _Text | None = ...
    ) -> pl.DataFrame:
        """Find the nearest bigrams, probes, SAE latents or stored activations, by cosine."""
    def simulate(
        self, *, scheduler: _Text | None = ..., dry_run: bool = ..., vectors: int = ..., repeats:
        int = ..., seed: int = ..., seeds: int = ...
    ) -> pl.DataFrame:
        """Simulate how random directions concentrate, pack and bind."""
    def interchange(
        self, label: _Text | None = ..., *, metric: _Text | Callable | Iterable[_Text | Callable] =
        ..., scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text | None = ..., model:
        _Text | None | Iterable[_Text] = ..., device: _Text | None = ..., dtype: Literal['float32',
        'bfloat16'] = ..., bos: bool | None = ..., split: Literal['train', 'validation', 'test',
        'all'] = ..., tokens: int | None = ..., sql: _Text | None = ..., seed: int = ..., group_by:
        _Text | None = ..., held_out: float = ..., split_column: _Text | None = ..., at: _Text |
        None = ..., depths: int | Iterable[int] = ..., over: _Text | Iterable[_Text] = ..., methods:
        _Text | Iterable[_Text] = ..., rank: int = ..., randoms: int = ..., controls: _Text |
        Iterable[_Text] = ..., steps: int = ..., batch: int = ..., rate: float = ..., probes: _Text
        | None = ..., depth: int | Iterable[int] = ..., seeds: int = ...
    ) -> pl.DataFrame:
        """Swap a few directions between a prompt and its counterfactual: which does the model use?"""
    def probe_labels(
        self, label: _Text, *, scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text |
        None = ..., model: _Text | None | Iterable[_Text] = ..., device: _Text | None = ..., dtype:
        Literal['float32', 'bfloat16'] = ..., bos: bool | None = ..., sql: _Text | None = ...,
        depths: int | _Text | Iterable[int | _Text] = ..., sites: _Text | Iterable[_Text] = ...,
        pool: Literal['last', 'mean', 'max', 'attention'] = ..., at: _Text | None = ...,
        drop_outliers: bool | None = ..., task: Literal['classes', 'number'] | None = ..., decimal:
        Literal['point', 'comma'] | None = ..., method: _Text = ..., sparse: int | Iterable[int] =
        ..., sae: _Text | None = ..., seeds: int | Iterable[int] = ..., folds: int = ..., group_by:
        _Text | None = ..., split_column: _Text | None = ..., train_values: _Text | Iterable[_Text]
        = ..., test_values: _Text | Iterable[_Text] = ..., test_on: _Text | None | Iterable[_Text] =
        ..., controls: _Text | Iterable[_Text] = ..., positive: _Text | None = ..., fpr: float |
        None = ..., calibrate_on: _Text | None = ..., drop_rare: bool = ..., merge_spellings: bool =
        ..., depth: int | _Text | Iterable[int | _Text] = ..., site: _Text | Iterable[_Text] = ...,
        seed: int | Iterable[int] = ...
    ) -> pl.DataFrame:
        """Probe a label of the documents or their words at every depth, beside its controls."""
    def promotes(
        self, signal: _Text | None = ..., *, scheduler: _Text | None = ..., dry_run: bool = ...,
        corpus: _Text | None = ..., model: _Text | None | Iterable[_Text] = ..., device: _Text |
        None = ..., dtype: Literal['float32', 'bfloat16'] = ..., bos: bool | None = ...,
        chat_template: bool = ..., special_tokens: bool = ..., probes: _Text | None = ..., text:
        _Text | None = ..., k: int = ..., feature: _Text | None = ...
    ) -> pl.DataFrame:
        """Show the tokens that a direction raises and lowers, or a text's next tokens at each depth."""
    def look(
        self, prompt: _Text, *, show: Literal['next', 'tokens', 'lens', 'attention', 'units',
        'parts', 'graph', 'text'] = ..., of: _Text | Iterable[_Text] = ..., k: int | None = ...,
        answer: _Text | Iterable[_Text] = ..., foil: _Text | Iterable[_Text] = ..., counterfactual:
        _Text | None = ..., sae: _Text | Iterable[_Text] = ..., prune: bool = ..., lens: _Text |
        None = ..., method: Literal['exact', 'attribution', 'integrated', 'relevance', 'direct'] =
        ..., new_tokens: int = ..., temperature: float = ..., seed: int = ..., out: _Text | None =
        ..., ablate: _Text | Iterable[_Text] = ..., to: _Text | float | int | None = ..., noise:
        _Text | None = ..., edits: Request | Iterable[Request] = ..., probes: _Text | None = ...,
        keep: _Text | Iterable[_Text] = ..., add: _Text | Iterable[_Text] = ..., norms: float |
        Literal['own'] | Iterable[float | Literal['own']] = ..., erase: _Text | Iterable[_Text] =
        ..., knockout: _Text | Iterable[_Text] = ..., keys: _Text | None = ..., at: _Text | None =
        ..., each: bool = ..., name: _Text | None = ..., metric: _Text | Callable | Iterable[_Text |
        Callable] = ..., chat_template: bool = ..., special_tokens: bool = ..., versus_model: _Text
        | None = ..., scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text | None =
        ..., model: _Text | None | Iterable[_Text] = ..., device: _Text | None = ..., dtype:
        Literal['float32', 'bfloat16'] = ..., bos: bool | None = ..., seeds: int = ..., norm: float
        | Literal['own'] | Iterable[float | Literal['own']] = ...
    ) -> Seen:
        """Look at one prompt under any edits: what comes next, and how the model gets there."""
    def trace(
        self, *signals: _Text | Iterable[_Text], scheduler: _Text | None = ..., dry_run: bool = ...,
        corpus: _Text | None = ..., model: _Text | None | Iterable[_Text] = ..., device: _Text |
        None = ..., dtype: Literal['float32', 'bfloat16'] = ..., bos: bool | None = ..., split:
        Literal['train', 'validation', 'test', 'all'] = ..., tokens: int | None = ..., sql: _Text |
        None = ..., seed: int = ..., probes: _Text | None = ..., versus_model: _Text | None = ...,
        chat_template: bool = ..., special_tokens: bool = ..., text: _Text | None = ..., out: _Text
        | None = ..., seeds: int = ...
    ) -> pl.DataFrame:
        """Store the loss, heads, neurons or probes at every position, for the view `signals`."""
    def pairs(
        self, *, top: int | None = ..., spread: int | None = ..., bigram: Iterable[_Text] |
        Iterable[Iterable[_Text]] = ..., trigram: Iterable[_Text] | Iterable[Iterable[_Text]] = ...,
        feature: _Text | Iterable[_Text] = ..., supported: bool = ..., scheduler: _Text | None =
        ..., dry_run: bool = ..., corpus: _Text | None = ..., model: _Text | None | Iterable[_Text]
        = ..., device: _Text | None = ..., dtype: Literal['float32', 'bfloat16'] = ..., bos: bool |
        None = ..., contexts: int = ..., context_tokens: int = ..., references: int = ..., seed: int
        = ..., depths: int | Iterable[int] = ..., controls: _Text | Iterable[_Text] = ..., depth:
        int | Iterable[int] = ..., seeds: int = ..., signal: _Text | Iterable[_Text] = ...
    ) -> pl.DataFrame:
        """Does the model have a feature for the bigram itself? Measure each pair's own code."""
    def report(
        self, out: _Text = ...
    ) -> None:
        """Write one HTML page with the findings, every chart, and an explorer. It works offline."""
    def capture(
        self, *, scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text | None = ...,
        model: _Text | None | Iterable[_Text] = ..., device: _Text | None = ..., dtype:
        Literal['float32', 'bfloat16'] = ..., bos: bool | None = ..., split: Literal['train',
        'validation', 'test', 'all'] = ..., tokens: int | None = ..., sql: _Text | None = ..., seed:
        int = ..., depths: int | Iterable[int] = ..., sites: _Text | Iterable[_Text] = ..., at:
        _Text | None = ..., storage: Literal['float16', 'float32'] = ..., depth: int | Iterable[int]
        = ..., site: _Text | Iterable[_Text] = ..., seeds: int = ...
    ) -> pl.DataFrame:
        """Store the activations of chosen positions, for the view `activations`, search and export."""
    def examples(
        self, *texts: _Text | Iterable[_Text], corpus: _Text | None = ..., model: _Text | None |
        Iterable[_Text] = ..., depth: int | None = ..., site: _Text | None = ..., negatives:
        Literal['matched', 'half-adversarial', 'mined'] | None = ..., context: Literal['document',
        'window'] | None = ..., run: _Text | None = ..., ids: Iterable[int] | None = ..., feature:
        _Text | None = ..., k: int = ..., nearest: bool = ..., at: Iterable[int] | None = ...,
        exact: bool = ..., depths: int | None = ..., sites: _Text | None = ..., signal: _Text | None
        = ...
    ) -> pl.DataFrame:
        """Show a signal's strongest positions, a probe's hits and errors, or the nearest activations."""
    def explain(
        self, *signals: _Text | Iterable[_Text], scheduler: _Text | None = ..., dry_run: bool = ...,
        corpus: _Text | None = ..., model: _Text | None | Iterable[_Text] = ..., device: _Text |
        None = ..., dtype: Literal['float32', 'bfloat16'] = ..., bos: bool | None = ..., split:
        Literal['train', 'validation', 'test', 'all'] = ..., tokens: int | None = ..., sql: _Text |
        None = ..., seed: int = ..., probes: _Text | None = ..., seeds: int = ...
    ) -> pl.DataFrame:
        """Is a signal only an n-gram detector? Give the share of its variance that n-grams predict."""
    def heads(
        self, *, scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text | None = ...,
        model: _Text | None | Iterable[_Text] = ..., device: _Text | None = ..., dtype:
        Literal['float32', 'bfloat16'] = ..., bos: bool | None = ..., split: Literal['train',
        'validation', 'test', 'all'] = ..., tokens: int | None = ..., sql: _Text | None = ..., seed:
        int = ..., seeds: int = ...
    ) -> pl.DataFrame:
        """Measure every attention head's habits: which look back one token, or at repeated text?"""
    def top(
        self, *, scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text | None = ...,
        model: _Text | None | Iterable[_Text] = ..., device: _Text | None = ..., dtype:
        Literal['float32', 'bfloat16'] = ..., bos: bool | None = ..., split: Literal['train',
        'validation', 'test', 'all'] = ..., tokens: int | None = ..., sql: _Text | None = ..., seed:
        int = ..., sites: _Text | Iterable[_Text] = ..., depths: int | Iterable[int] = ..., sae:
        _Text | Iterable[_Text] = ..., k: int = ..., depth: int | Iterable[int] = ..., site: _Text |
        Iterable[_Text] = ..., seeds: int = ...
    ) -> pl.DataFrame:
        """Find the strongest positions of every neuron or latent, with each one's statistics."""
    usage: _Usage
    def steer(
        self, prompt: _Text, *, scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text |
        None = ..., model: _Text | None | Iterable[_Text] = ..., device: _Text | None = ..., dtype:
        Literal['float32', 'bfloat16'] = ..., bos: bool | None = ..., bigram: Iterable[_Text] | None
        = ..., feature: _Text | None = ..., depth: int = ..., erase: bool = ..., norm: float | None
        = ..., to: float | None = ..., everywhere: bool = ..., run: _Text | None = ...,
        chat_template: bool = ..., special_tokens: bool = ..., k: int = ..., generate: int | None =
        ..., temperature: float = ..., seed: int = ..., depths: int = ..., seeds: int = ..., norms:
        float | None = ..., signal: _Text | None = ...
    ) -> pl.DataFrame:
        """Show the next tokens of a prompt, or continue it, with and without an edit."""
    def hook(
        self, *, scheduler: _Text | None = ..., dry_run: bool = ..., corpus: _Text | None = ...,
        model: _Text | None | Iterable[_Text] = ..., device: _Text | None = ..., dtype:
        Literal['float32', 'bfloat16'] = ..., bos: bool | None = ..., bigram: Iterable[_Text] | None
        = ..., feature: _Text | None = ..., depth: int = ..., erase: bool = ..., norm: float | None
        = ..., to: float | None = ..., everywhere: bool = ..., run: _Text | None = ..., depths: int
        = ..., norms: float | None = ..., signal: _Text | None = ...
    ) -> tuple[str, Callable[..., Any]]:
        """A stored direction or eraser as an item of TransformerLens's `fwd_hooks`."""
