"""The minutes that --dry-run gives, beside those that the run then takes."""

from common import ingested, sized

SHRINK = sized(1, 50)
JOBS = {
    "trace": lambda store, **options: store.trace("loss", tokens=20_000 // SHRINK, **options),
    "top": lambda store, **options: store.top(
        sites="blocks.2.mlp.hook_post", tokens=50_000 // SHRINK, **options
    ),
    "capture": lambda store, **options: store.capture(
        depths=[2, 4], tokens=50_000 // SHRINK, **options
    ),
    "heads": lambda store, **options: store.heads(tokens=15_000 // SHRINK, **options),
    "ablation": lambda store, **options: store.usage.ablation(
        "neuron:2.5", to="zero", tokens=8000 // SHRINK, **options
    ),
    "sae": lambda store, **options: store.sae.train(
        depth=2, batch=sized(None, 64), latents=2048 // SHRINK, tokens=100_000 // SHRINK, **options
    ),
}
"""By the kind of run that each makes."""

if __name__ == "__main__":
    with ingested(max_documents=400) as store:
        store.trace("loss", tokens=100)
        for kind, job in JOBS.items():
            expected = 60 * job(store, dry_run=True)["minutes"].item()
            job(store)
            took = store.folder.current(kind)[-1].facts["seconds"]
            verdict = "met" if 0.5 <= expected / took <= 2 else "NOT MET"
            print(f"{kind}: {expected:.1f} s estimated, {took:.1f} s taken (within 2x: {verdict})")
