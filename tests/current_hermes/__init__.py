"""A model of Hermes at schema 33, which cannot be installed here. It shares no code with Secateur.

It follows that release's source, and works on a store that Hermes 0.22 has opened once:
`schema` upgrades the store, `writers` and `ledger` add to it, `readers` displays it, and `deletion` deletes from it.
"""
