"""CatBoost behind a plain FastAPI route, for serving.py.

    python catboost_server.py MODEL PORT

The route is `async`, predicts from lists on one thread and skips FastAPI's encoder: each is the faster choice.
"""

import sys

import catboost
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

model = catboost.CatBoostClassifier().load_model(sys.argv[1])
names, classes = model.feature_names_, model.classes_.tolist()
blanks = {names[i]: "" for i in model.get_cat_feature_indices()}
app = FastAPI(openapi_url=None, telemetry={"auto_configure": False})


@app.post("/v1/models/model:predict")
async def predict(request: Request):
    rows = [[blanks.get(n) if row[n] is None else row[n] for n in names] for row in (await request.json())["instances"]]
    answers = model.predict_proba(rows, thread_count=1).tolist()
    return JSONResponse({"predictions": [{"prediction": classes[p[1] > p[0]], "probabilities": p} for p in answers]})


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), log_level="warning", access_log=False)
