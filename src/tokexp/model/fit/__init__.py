"""Training a model's new rows, while everything else in the model stays frozen.

sample.py     chooses passages of the corpus
writing.py    supplies the text that the corpus lacks
examples.py   encodes each text for the teacher and the student, and makes batches
schedule.py   divides the work among the stages
student.py    makes the frozen teacher and student
rows.py       builds the rows from trainable parts
losses.py     holds the student's states and outputs to the teacher's
head.py       trains the head's rows to predict tokens
removed.py    trains them to spell the tokens that a move removes
trainer.py    takes the steps
run.py        has the optimizer, the progress bar and the checkpoints
distill.py    runs all of these in turn
"""
