"""transformers' generic tokenizer, which uses tokenizer.json as it is. tokexp copies this file into a folder.

Beside some models, AutoTokenizer picks a class that discards the saved regex, unless `auto_map` in
tokenizer_config.json names a class in a file. This is that file. transformers imports it only under
`trust_remote_code=True`, and gives the same ids without.
"""

import transformers


class PreTrainedTokenizerFast(transformers.PreTrainedTokenizerFast):
    """It has its parent's name, so that `save_pretrained` declares a class that transformers knows."""
